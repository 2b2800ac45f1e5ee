"""From a stored model to portable files."""
