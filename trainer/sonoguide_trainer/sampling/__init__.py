"""Draws labelled frames and sequences from the training data."""
