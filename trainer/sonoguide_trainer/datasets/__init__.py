"""Real data, as the trainer reads it."""
