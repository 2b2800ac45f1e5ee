"""The registry, the papers' blocks, folding and the stored model."""
