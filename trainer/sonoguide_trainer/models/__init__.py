"""A folder for each model of a release, with its network and its training."""
