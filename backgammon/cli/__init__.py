"""The commands under `selfplay backgammon`."""
