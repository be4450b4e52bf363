"""The same shop as a web site, and a browser that plays it."""
