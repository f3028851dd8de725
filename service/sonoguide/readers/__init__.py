"""Reads the files that users bring: videos, stills, DICOM, zips, PLUS sequences and sensor logs."""
