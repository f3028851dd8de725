"""Model repositories, their manifests and the contract that their graphs keep."""
