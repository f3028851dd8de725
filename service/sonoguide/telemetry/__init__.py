"""Logs and metrics. Neither ever holds patient data."""
