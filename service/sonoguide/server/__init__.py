"""A running process: its settings, its wiring, its ports and its workers."""
