"""From a dataset as it was read to the one that is trained on."""
