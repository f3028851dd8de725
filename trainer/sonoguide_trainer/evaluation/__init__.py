"""Scores a release, by running its exported models as the service does."""
