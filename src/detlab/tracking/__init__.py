"""MLflow runs, the registry and its review."""
