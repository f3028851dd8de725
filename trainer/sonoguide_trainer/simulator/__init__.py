"""Simulated scans: a virtual probe, hand and eye over a 3D volume."""
