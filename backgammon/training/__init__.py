"""Backgammon as the trainer sees it: self-play, datasets of plays, and opponents."""
