"""The running server: its settings, its engine and store, its ports and its worker processes."""
