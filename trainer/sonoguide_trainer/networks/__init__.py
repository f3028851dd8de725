"""The networks, each with the form in which it is served."""
