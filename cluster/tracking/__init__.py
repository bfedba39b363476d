"""MLflow: the store, the mirror of a run's journal, and the model registry."""
