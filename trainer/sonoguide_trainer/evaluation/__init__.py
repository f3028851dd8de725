"""Measures a release through its exported models."""
