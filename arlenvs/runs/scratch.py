"""Tables that live on disk, so that memory does not grow with a run."""

import sqlite3


def scratch_database(schema: str) -> sqlite3.Connection:
    """SQLite gives the empty name a temporary file, which goes when it is closed."""
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(f"pragma journal_mode = off; pragma temp_store = file; {schema}")
    return database
