"""Reads the files that users bring: videos, stills, DICOM, zips, PLUS sequences and sensor logs."""

import logging
import warnings

# Our own processes silence every library. In a program that embeds us, only those that quote a file are silenced.
warnings.filterwarnings("ignore", module="pydicom|highdicom|PIL")
logging.getLogger("pydicom").disabled = True
