"""The step: it takes a packet and a scan's state, and returns an answer and the next state."""
