"""Model repositories: their releases, each release's manifest, and the contract that its graphs must keep."""
