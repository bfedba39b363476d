"""Checking a model and installing it in a checkout of the game client."""
