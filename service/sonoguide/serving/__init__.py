"""Sessions, admission and batching: what lies between a transport and the step."""
