"""A generated fetus and a virtual probe, for the demo and for practice."""
