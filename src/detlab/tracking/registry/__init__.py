"""The model registry and its review."""
