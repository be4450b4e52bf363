"""Scripts that run in a peer's own venv: JSON on standard input, and JSON on the last line out."""
