"""`selfplay doctor`: what a config can do on a machine or a cluster, and what limits it."""
