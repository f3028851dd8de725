"""Trains Sonoguide's models and writes the model repository that the service loads."""

import os

# Backbones come from the Hugging Face hub on first use; nothing else is to be sent there.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
