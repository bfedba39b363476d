"""Kalah's commands: `analyse`, `solve`, `publish` and `review`."""
