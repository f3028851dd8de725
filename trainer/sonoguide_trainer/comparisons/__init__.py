"""Trains the three papers' own networks and variants, only to compare them with a release."""
