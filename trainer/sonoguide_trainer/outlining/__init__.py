"""Tools that make the model-labelled outlines, and the contact sheets on which those are checked."""
