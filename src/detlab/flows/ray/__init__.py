"""Runs stages on a Ray cluster."""
