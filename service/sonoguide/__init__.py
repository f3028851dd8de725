"""Probe guidance, gaze prediction, plane recognition and skill scoring for fetal ultrasound."""

import os

# ONNX Runtime reports usage to its vendor unless this is set before it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
