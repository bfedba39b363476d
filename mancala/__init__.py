"""Kalah: rules, features, search, solver, opponents and the files of the game client."""
