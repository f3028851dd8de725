"""Draws labelled frames and sequences from the data that a run may see."""
