"""Reads the tracked sequences that the PLUS toolkit records."""
