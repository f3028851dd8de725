"""Reads the logs of IMUs and eye trackers."""
