"""A model as a player that needs no Python: for the web, and for native clients."""
