"""Writes a study that fits the user's data, machine and hours: `detlab init --study custom --data PATH`."""
