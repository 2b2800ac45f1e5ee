"""Finds a detector's layers by the names and numbers that `train.freeze` and `train.backbone_lr` use."""

from collections.abc import Sequence

from torch import Tensor, nn

from detlab.errors import InputError
from detlab.models.detector import Detector


def modules_of(detector: Detector, layers: Sequence[str | int]) -> list[nn.Module]:
    """Every module in these layers: `backbone`, `neck`, or an index among the parts before the head."""
    if not layers:
        return []
    roles = {part.path: part.role.split()[0] for part in detector.parts()}
    body = [path for path, role in roles.items() if role in ("backbone", "neck")]
    chosen = set()
    for layer in layers:
        found = body[layer : layer + 1] if isinstance(layer, int) else [path for path in body if roles[path] == layer]
        if not found:
            raise InputError(
                f"train.freeze: this model has no layer {layer!r}. Before its head it has {len(body)}, numbered from "
                f"0, in its {' and '.join(sorted({roles[path] for path in body}))}."
            )
        chosen.update(found)

    def part_of(path: str) -> str:
        """Parts can lie inside each other, and the innermost counts."""
        return path if path in roles or not path else part_of(path.rpartition(".")[0])

    return [module for path, module in detector.named_modules() if part_of(path) in chosen]


def backbone_parameters(detector: Detector) -> set[Tensor]:
    return {value for module in modules_of(detector, ["backbone"]) for value in module.parameters(recurse=False)}


def freeze(detector: Detector, layers: Sequence[str | int]) -> None:
    """Stop these layers' weights and BatchNorm statistics from changing. Call it after `detector.train()`."""
    for module in modules_of(detector, layers):
        for value in module.parameters(recurse=False):
            value.requires_grad_(False)
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()
    if layers and not any(value.requires_grad for value in detector.parameters()):
        raise InputError("train.freeze: no weight of this model is left to train. Freeze fewer layers.")
