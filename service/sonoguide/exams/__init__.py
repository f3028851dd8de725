"""Whole files: a clip is a session replayed."""
