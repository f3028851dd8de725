"""Thin adapters between a protocol and the service."""
