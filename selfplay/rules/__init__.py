"""The models of games given by their rules."""
