"""What lies between a transport and the step: sessions, limits on load, batches and long jobs."""
