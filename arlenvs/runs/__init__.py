"""Run folders: making them, resuming them and summing them up."""
