"""The other stacks. Each file runs in its peer's own environment."""
