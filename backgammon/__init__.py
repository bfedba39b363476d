"""Backgammon: rules, match files, the policy, search, the cube and self-play."""
