"""Simulates scans, with a virtual probe, hand and eye over a 3D volume."""
