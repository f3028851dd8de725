"""The networks and their training. Each model of a release has a folder."""
