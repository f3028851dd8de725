"""The step: from a packet and a state to an answer and the next state."""
