"""`detlab.load`: a predictor from a stored model, an export or a registry alias."""
