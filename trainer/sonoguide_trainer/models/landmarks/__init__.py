"""Where the anatomy and its landmarks are."""
