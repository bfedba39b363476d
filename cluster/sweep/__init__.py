"""Sweeps: the plan of a grid of settings and seeds, running it on Ray Tune, and MLflow's record."""
