"""Replacing the model in a client: checked, matched, atomic, and recorded in MLflow."""
