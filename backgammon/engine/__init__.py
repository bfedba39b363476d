"""Backgammon's rules, notation, features, bear-off table and search."""
