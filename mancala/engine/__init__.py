"""Kalah's rules, features, search and solver."""
