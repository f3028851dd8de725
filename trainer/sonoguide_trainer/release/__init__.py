"""From trained networks to a model repository, and back."""
