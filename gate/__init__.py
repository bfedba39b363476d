"""Matches, their statistics, the promotion decision and export, for any game."""
