"""Builds any detector from its settings: a built-in one, a YAML, a checkpoint, or a user's own."""

from pathlib import Path

from detlab.errors import InputError
from detlab.models.built_in import BUILDERS, TIMM_YOLO, modifiers
from detlab.models.detector import DenseDetector, Detector
from detlab.models.plugin import Plugin, Registration, blaming, import_part, load_plugin
from detlab.models.specs import check_spec, read_spec
from detlab.models.yolo import Network, Yolo
from detlab.study.model import ModelSettings


def build(settings: ModelSettings, class_count: int, root: Path | None = None) -> Detector:
    """A new detector with random weights, in training mode. A checkpoint keeps its own weights and classes.

    Args:
        settings: The architecture.
        class_count: How many classes it detects.
        root: The folder where the paths in `settings` start.

    Example:
        detector = build(ModelSettings(model="yolo11n", dsg=True), class_count=10)
    """
    root = root or Path()
    if settings.is_checkpoint:
        from detlab.models.stored import load_finished  # It builds a stored model's architecture with this function.

        return load_finished(settings, root)[0].train()
    detector = _architecture(settings, class_count, load_plugin(settings.plugin, root), root)
    if (settings.is_on("laed") or settings.loss) and not isinstance(detector, DenseDetector):
        raise InputError(f"{settings.model} has its own head and losses. Remove `laed` and `loss`.")
    for address in modifiers(settings):
        import_part(address)(detector, settings)
    return detector


def _architecture(settings: ModelSettings, class_count: int, plugin: Plugin, root: Path) -> Detector:
    source, is_built_in = f"model: {settings.model}", settings.model in BUILDERS
    used: list[Registration] = []
    made: object
    if settings.is_yaml:
        plugin.refuse_built_in_names("model", BUILDERS)
        made = read_spec(root / settings.model)
    else:
        used.append(model := plugin.find("model", settings.model, BUILDERS))
        with blaming(f"{source} cannot be built"):
            made = model.make(class_count, *[settings] * is_built_in, **model.select(settings.options))
    if isinstance(made, dict):
        # A plugin's block may have a stock block's name, and must not change a built-in model.
        plugin = Plugin() if is_built_in else plugin
        check_spec(made, plugin, source)
        names = {layer[2] for layer in made["backbone"] + made["head"]}
        used += [block for name, block in plugin.named("block").items() if name in names]
        network = Network(made, class_count, plugin, settings.options, source)
        made = import_part(TIMM_YOLO)(network, settings) if settings.backbone else Yolo(network)
    elif settings.backbone and not is_built_in:
        raise InputError(f"backbone: {settings.model} builds its own. Remove it, or make the name one of `options`.")
    if not isinstance(made, Detector):
        raise InputError(f"{source} gave a {type(made).__name__}. Return a Detector, or a YAML's contents.")
    made.used_options = frozenset(option for part in used for option in part.select(settings.options))
    made.uses_plugin = any(part in plugin.registrations for part in used)
    return made
