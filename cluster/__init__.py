"""Training runs for any game: their config and files, Ray, MLflow, reports and the doctor."""
