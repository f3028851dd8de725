"""Real data as the trainer reads it, and the ways it is varied."""
