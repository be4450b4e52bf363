"""Gathers the manual's pages, and writes its reference, for Zensical to build a site from."""
