"""MLflow: runs, logged models and the registry. No other package imports it."""
