"""The papers' own networks and variants, trained only to be measured beside a release."""
