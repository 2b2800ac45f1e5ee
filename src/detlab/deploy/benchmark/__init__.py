"""Verifies and times an exported file on its hardware."""
