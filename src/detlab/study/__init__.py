"""The typed study, its presets and a lab's paths."""
