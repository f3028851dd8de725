"""Guidance: how to turn the probe, and where an expert would look."""
