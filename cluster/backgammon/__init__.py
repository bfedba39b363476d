"""What the `selfplay backgammon` commands do."""
