"""Builds any detector from its settings: a built-in one, a YAML, a checkpoint, or a user's own."""

from pathlib import Path

from detlab.errors import InputError
from detlab.models.built_in import BUILT_IN, entry
from detlab.models.checkpoint import read_checkpoint
from detlab.models.detector import DenseDetector, Detector
from detlab.models.plugin import Plugin, Registration, blaming, load_plugin
from detlab.models.specs import Spec, check_spec, read_spec, stock_spec
from detlab.models.yolo import Network, Yolo
from detlab.models.yolo_dos.laed import lighten_head
from detlab.models.yolo_ds import add_gates
from detlab.study.model import DOS, DOS_BASELINE, TORCHVISION, ModelSettings


def build(settings: ModelSettings, class_count: int, root: Path | None = None) -> Detector:
    """A new detector in training mode; a checkpoint keeps its weights and classes. Paths start at `root`."""
    root = root or Path()
    if settings.is_checkpoint:
        return read_checkpoint(root / settings.model)[0].train()
    plugin = load_plugin(settings.plugin, root)
    if taken := sorted(plugin.named("model").keys() & BUILT_IN.keys()):
        raise InputError(f"plugin: {settings.plugin} registers '{taken[0]}', which is a built-in model. Rename it.")
    detector = _architecture(settings, class_count, plugin, root)
    if settings.is_on("laed") or settings.loss:
        if not isinstance(detector, DenseDetector):
            raise InputError(f"{settings.model} has its own head and losses. Remove `laed` and `loss`.")
        if settings.is_on("laed"):
            lighten_head(detector, settings.laed_groups)
    if settings.is_on("dsg") or settings.is_on("msg"):
        add_gates(detector, settings)
    return detector


def _architecture(settings: ModelSettings, class_count: int, plugin: Plugin, root: Path) -> Detector:
    name = settings.model
    if settings.is_yaml:
        return _from_spec(read_spec(root / name), settings, class_count, plugin, [])
    if model := plugin.named("model").get(name):
        with blaming(f"model: {name} cannot be built"):
            made = model.make(class_count, **model.select(settings.options))
        if isinstance(made, dict):
            return _from_spec(made, settings, class_count, plugin, [model])
        if not isinstance(made, Detector):
            raise InputError(f"model: {name} gave a {type(made).__name__}. Return a Detector, or a YAML's contents.")
        _refuse_unused_options(settings, [model])
        return made
    known = entry(name, tuple(plugin.named("model")))
    _refuse_unused_options(settings, [])
    if name in (DOS, DOS_BASELINE):
        from detlab.models.yolo_dos.model import YoloDos

        return YoloDos(settings, class_count)
    if name in TORCHVISION:
        from detlab.models.torchvision_detectors.detectors import FasterRcnn, RetinaNet

        return RetinaNet(class_count) if name == "retinanet" else FasterRcnn(class_count)
    return Yolo(Network(stock_spec(known), class_count, Plugin(), {}, name))


def _from_spec(spec: Spec, settings: ModelSettings, class_count: int, plugin: Plugin, used: list[Registration]) -> Yolo:
    source = f"model: {settings.model}"
    check_spec(spec, plugin, source)
    names = {layer[2] for layer in spec["backbone"] + spec["head"]}
    _refuse_unused_options(settings, used + [block for name, block in plugin.named("block").items() if name in names])
    return Yolo(Network(spec, class_count, plugin, settings.options, source))


def _refuse_unused_options(settings: ModelSettings, used: list[Registration]) -> None:
    for option in settings.options:
        if not any(option in registration.select(settings.options) for registration in used):
            raise InputError(
                f"options.{option}: nothing that {settings.model} uses from {settings.plugin} has an argument "
                "of that name. Correct it, or add the argument."
            )
