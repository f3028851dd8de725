"""An exam as documents to hand over. None holds a file's name."""
