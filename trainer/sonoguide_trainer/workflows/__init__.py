"""What each command does, from data to a published release."""
