"""The stack: a game is its rules, and everything else is written once, here."""
