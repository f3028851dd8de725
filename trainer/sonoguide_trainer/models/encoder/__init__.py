"""The encoder: the one network that reads every frame. The other step models read its features."""
