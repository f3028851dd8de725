"""OpenIGTLink: a client of PLUS or 3D Slicer that turns their images and poses into a session's packets."""
