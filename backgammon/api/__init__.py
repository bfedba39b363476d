"""What `selfplay.backgammon` offers to programs."""
