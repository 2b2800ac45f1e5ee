"""Statistics, tables, figures and the page."""
