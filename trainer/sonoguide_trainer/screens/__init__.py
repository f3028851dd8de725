"""Composes scanner screens, and trains the model that finds the echoes and the text on them."""
