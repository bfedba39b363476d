"""Backgammon without the cube: rules, match files, the policy, search and self-play."""
