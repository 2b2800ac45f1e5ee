"""`detlab search`: the most accurate model within a latency, found with Optuna."""
