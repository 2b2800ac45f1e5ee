"""What each DVC stage runs, and what it depends on."""
