"""Whether detlab is a library in this lab, or the user's own code."""

from detlab.study.lab import Lab
from detlab.study.statements import PACKAGE, code_digest

CHECKOUT_MARK = ".detlab/copy-of-a-checkout"
"""A file in a worker's copy of a lab, which holds no source."""


def is_own_code(lab: Lab) -> bool:
    """Whether detlab's source lies in the lab, as in a checkout. An environment inside the lab does not count."""
    inside = PACKAGE.is_relative_to(lab.home.resolve()) and {"site-packages", "dist-packages"}.isdisjoint(PACKAGE.parts)
    return inside or (lab.root / CHECKOUT_MARK).exists()


def own_code_digest(lab: Lab, module: str) -> str | None:
    """`code_digest` in a checkout, and None for an installed detlab, whose upgrades must not discard costly results."""
    return code_digest(module) if is_own_code(lab) else None
