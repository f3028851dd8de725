"""The one network that looks at every frame."""
