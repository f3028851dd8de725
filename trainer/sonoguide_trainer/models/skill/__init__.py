"""The skill score, which says how good an acquisition is."""
