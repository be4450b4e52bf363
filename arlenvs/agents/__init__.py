"""Agents that own their loop, and the gateway through which they reach their model."""
