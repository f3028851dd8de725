"""Connects to PLUS or 3D Slicer over OpenIGTLink, and turns their images and poses into a session's packets."""
