"""How good the acquisition is."""
