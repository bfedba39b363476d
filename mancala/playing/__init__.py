"""Kalah for a person: analysing a board, and an opponent at five levels."""
