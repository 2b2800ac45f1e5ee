"""Looks at a whole lab from outside its stages: `plan`, `doctor` and `upgrade`."""
