"""Shells over a task's files, walled off from this machine."""
