"""Pixels: decoding them, finding the echoes on a screen, and their geometry."""
