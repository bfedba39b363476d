"""Kalah as the trainer sees it: the `Game`, its labels, its opponents and its tests."""
