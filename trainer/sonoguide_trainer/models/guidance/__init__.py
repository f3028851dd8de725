"""GuideNet, which predicts how to turn the probe and where an expert would look."""
