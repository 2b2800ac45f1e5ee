"""A reproducible lab for small, fast object detectors."""

from importlib import import_module
from typing import Any

from detlab.study.machine import quieten_libraries

quieten_libraries()

# Looked up on first use, so that commands which need no torch never import it.
_PUBLIC = {
    "load": "detlab.loading",
    "register_augmentation": "detlab.models.plugin",
    "register_block": "detlab.models.plugin",
    "register_distiller": "detlab.models.plugin",
    "register_loss": "detlab.models.plugin",
    "register_model": "detlab.models.plugin",
    "results": "detlab.report.frames",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'detlab' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)
