"""The doubling cube and the match score, on top of a network that knows neither."""
