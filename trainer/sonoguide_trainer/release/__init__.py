"""Writes trained networks into a model repository, and reads them back."""
