"""What a player meets: position IDs, games with the cube, reviews and GNU Backgammon's socket."""
