"""Tools that make the model-labelled outlines, and contact sheets on which to check them."""
