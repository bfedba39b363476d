"""Kalah's compiled rules, features, solver and endgame table, as the stack's `Engine`."""
