"""The segmenter, which outlines the anatomy and its landmarks."""
