"""The steps of each training command, from its data to a published release."""
