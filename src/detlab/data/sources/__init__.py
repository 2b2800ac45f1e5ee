"""Where datasets come from, and the manifest of what was fetched."""
