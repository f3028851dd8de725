"""The classifier, which names the plane on screen."""
