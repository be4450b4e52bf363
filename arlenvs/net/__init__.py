"""Talking to other machines."""
