"""The optional parts of one training: which modules they are in, and each with its options. Needs no torch."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from detlab.errors import InputError
from detlab.models.built_in import BUILDERS, TIMM_BACKBONE, TIMM_YOLO, modifiers
from detlab.models.plugin import Kind, load_plugin
from detlab.study.built_in_parts import BOX_LOSSES, DISTILL_METHODS
from detlab.study.model import DETLAB_NETS, TORCHVISION, ModelSettings
from detlab.study.schema import Run, Student
from detlab.train.augment.built_in import AUGMENTATIONS

_DISTILLERS = {name: method.address for name, method in DISTILL_METHODS.items()}


def modules_of(run: Run) -> list[str]:
    """The modules of detlab that training this run imports by name. Its teacher and its plugin are not included.

    Example:
        >>> modules_of(Run(model="drone-n"))
        ['detlab.models.drone_n', 'detlab.train.losses.ciou']
    """
    if run.is_checkpoint:
        return []
    addresses = [
        BUILDERS.get(run.model),
        run.timm_name and TIMM_BACKBONE,
        run.backbone and run.model not in DETLAB_NETS and TIMM_YOLO,
        *modifiers(run),
        run.model not in TORCHVISION and BOX_LOSSES.get(run.box_loss),
        *map(_DISTILLERS.get, run.distill.methods if isinstance(run, Student) else ()),
        run.train.optimizer == "muon" and "detlab.train.muon",
        *map(AUGMENTATIONS.get, run.train.augmentations),
    ]
    return sorted({address.partition(":")[0] for address in addresses if address})


def needs_no_trial(run: Run) -> bool:
    """Whether the run has no part that must be tried, and no option or download that must be checked."""
    if isinstance(run, Student) and not DISTILL_METHODS.keys() >= set(run.distill.methods):
        return False
    if any(options or name not in AUGMENTATIONS for name, options in run.train.augmentations.items()):
        return False
    return not (run.plugin or run.options or run.train.freeze or (run.timm_name and run.pretrained))


def box_loss(settings: ModelSettings, root: Path | None = None) -> partial[Any]:
    """The run's box loss with its options filled in, to be called as `loss(predicted, truth)`."""
    named = {"inner_ratio": settings.inner_ratio, "nwd_constant": settings.nwd_constant}
    return _bind("loss", settings.box_loss, BOX_LOSSES, named, settings, root)


def distill_methods(run: Student, root: Path | None = None) -> dict[str, partial[Any]]:
    """Each of the student's distillation methods, a function or a module's class, with its options filled in."""
    named = {"mask": run.distill.mask}
    return {name: _bind("distiller", name, _DISTILLERS, named, run, root) for name in run.distill.methods}


def _bind(
    kind: Kind, name: str, table: Mapping[str, str], named: dict[str, Any], settings: ModelSettings, root: Path | None
) -> partial[Any]:
    """`named` are the options of built-in parts that the study has settings for. `options` cannot set those."""
    part = load_plugin(settings.plugin, root).find(kind, name, table)
    options: dict[str, Any] = settings.options
    if name in table:
        options = {key: value for key, value in options.items() if key not in named}
        options |= {key: value for key, value in named.items() if value is not None}
    return partial(part.make, **part.select(options))


def check_options(settings: ModelSettings, used_by_model: Iterable[str], root: Path | None = None) -> None:
    """Refuse an option that reaches no part of the run."""
    parts = [
        box_loss(settings, root),
        *(distill_methods(settings, root).values() if isinstance(settings, Student) else []),
    ]
    for option, value in settings.options.items():
        if option not in used_by_model and not any(part.keywords.get(option, ...) == value for part in parts):
            raise InputError(
                f"options.{option}: no model, block, loss or distillation method that this run uses takes that option. "
                "Correct the name, or add the argument to a part in the run's `plugin`."
            )
