"""Which plane is on screen."""
