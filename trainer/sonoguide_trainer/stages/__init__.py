"""One module for each model of a release: what it learns from, and its loss."""
