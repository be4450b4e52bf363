"""Getting data and reading it, in the forms in which it is really published and saved."""
