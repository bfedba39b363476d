"""What the stack asks of a game: its engine, its notation, and suites of its positions."""
