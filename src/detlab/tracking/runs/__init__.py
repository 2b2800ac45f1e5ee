"""Trainings and reports as MLflow runs."""
