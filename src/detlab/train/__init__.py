"""The training loop, its loader, losses and distillation."""
