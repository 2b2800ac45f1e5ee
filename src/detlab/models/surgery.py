"""Swaps modules inside a built network."""

from collections.abc import Callable

from torch import nn

# Ultralytics routes a network by these attributes of its layers.
_ROUTING = ("i", "f", "type", "np")


def replace_modules(root: nn.Module, replacement: Callable[[nn.Module], nn.Module | None]) -> int:
    """Replace, innermost first, each module for which `replacement` gives another. Returns how many."""
    count = 0
    for name, child in list(root.named_children()):
        count += replace_modules(child, replacement)
        if (new := replacement(child)) is not None:
            vars(new).update({key: vars(child)[key] for key in _ROUTING if key in vars(child)})
            setattr(root, name, new)
            count += 1
    return count
