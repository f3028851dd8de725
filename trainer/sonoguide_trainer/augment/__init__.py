"""Data augmentation: varies real images, adds faults to them, and generates images that show no plane."""
