"""Reads DICOM stills, cines and studies."""
