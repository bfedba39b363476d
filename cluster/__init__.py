"""Config, Ray wiring, the run directory, MLflow and the command line."""
