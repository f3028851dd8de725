"""The ways in which images are varied, spoiled and made up."""
