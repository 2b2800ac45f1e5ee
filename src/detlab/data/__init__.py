"""Sources, formats and curation, ending in one dataset record."""
