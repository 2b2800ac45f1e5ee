"""Starts a detector from other weights, which may have other classes, levels or blocks."""

from collections import Counter
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from detlab.data.classes import list_classes, match_classes
from detlab.errors import InputError
from detlab.models.checkpoint import read_checkpoint
from detlab.models.detector import Detector, Part
from detlab.models.model_card import ModelCard
from detlab.models.published import locate
from detlab.models.stored import read_weights


class _Piece(NamedTuple):
    """A part's tensors, by their names within it."""

    part: Part
    tensors: dict[str, Tensor]

    @property
    def section(self) -> str:
        return self.part.role.split()[0]


@torch.no_grad()
def transfer(detector: Detector, weights: str, classes: list[str], root: Path | None) -> str:
    """Copy what fits into `detector`, and say what that was."""
    tensors, parts, known_classes = _read(locate(weights, root))
    own = _pieces(detector.state_dict(), detector.parts())
    given = _pieces(tensors, parts)
    if classes != known_classes and len(classes) == len(known_classes):
        _refuse_copying_by_position(own, weights, match_classes(classes, known_classes).indices)
    trainable = {parameter.data_ptr() for parameter in detector.parameters() if parameter.requires_grad}

    def count(tensor: Tensor) -> int:
        return tensor.numel() if tensor.data_ptr() in trainable else 0

    matches = _align(*([piece for piece in pieces if piece.section != "classes"] for pieces in (own, given)))
    # Layers of a head are alike in shape at every scale, but mean nothing on another backbone.
    if not any(target.section == "backbone" for target, _ in matches):
        raise InputError(
            f"weights: nothing in {weights} fits this model's backbone. Use weights of its family and scale."
        )
    moved: Counter[str] = Counter()
    for target, source in matches:
        for key in _fitting(target, source):
            moved[target.section] += count(target.tensors[key].copy_(source.tensors[key]))
    kept: set[int] = set()
    for target, source in product(own, given):
        if target.section == "classes" and target.part.role == source.part.role:
            shared = _copy_classes(target, source, classes, known_classes)
            moved["head"] += sum(map(count, target.tensors.values())) * len(shared) // len(classes)
            kept.update(shared)
    totals: Counter[str] = Counter()
    for piece in own:
        totals[piece.section.replace("classes", "head")] += sum(map(count, piece.tensors.values()))
    shares = ", ".join(f"{name} {100 * moved[name] // total}%" for name, total in totals.items() if total)
    fresh = [name for index, name in enumerate(classes) if index not in kept]
    return (
        f"{moved.total():,} of {totals.total():,} trainable parameters from {Path(weights).name} ({shares}), "
        f"with the outputs for {len(kept)} of {len(classes)} classes."
    ) + (f" The outputs for {list_classes(fresh)} start from scratch." if fresh and kept else "")


def _refuse_copying_by_position(own: list[_Piece], weights: str, indices: list[int | None]) -> None:
    if indices != list(range(len(indices))) and not any(piece.section == "classes" for piece in own):
        raise InputError(
            f"weights: {weights} has other classes, or has them in another order, and this model does not say which "
            "of its layers are class outputs. In its `parts()`, give those a role that starts with `classes`."
        )


def _read(path: Path) -> tuple[dict[str, Tensor], list[Part], list[str]]:
    if path.is_dir():
        classes = ModelCard.read(path).classes
        return *read_weights(path), classes
    detector, card = read_checkpoint(path)
    return detector.state_dict(), detector.parts(), card.classes


def _pieces(tensors: dict[str, Tensor], parts: list[Part]) -> list[_Piece]:
    """Each tensor goes to the innermost part that holds it."""
    pieces = {part.path: _Piece(part, {}) for part in parts}
    for key, tensor in tensors.items():
        path = key
        while path and path not in pieces:
            path = path.rpartition(".")[0]
        if path in pieces:
            pieces[path].tensors[key.removeprefix(f"{path}.")] = tensor
    return [piece for piece in pieces.values() if piece.tensors]


def _fitting(target: _Piece, source: _Piece) -> list[str]:
    """The tensors of equal name and shape. A bias or a BatchNorm comes only with the kernel before it."""
    if target.part.role != source.part.role:
        return []
    keys, kernel_fits = [], True
    for key, tensor in target.tensors.items():
        fits = key in source.tensors and source.tensors[key].shape == tensor.shape
        if tensor.ndim > 1:
            kernel_fits = fits
        if fits and kernel_fits:
            keys.append(key)
    return keys


def _align(own: list[_Piece], given: list[_Piece]) -> list[tuple[_Piece, _Piece]]:
    """The pairs, in order on both sides, that move the most weights. An added block so shifts nothing."""
    Best = tuple[int, list[tuple[_Piece, _Piece]]]
    above: list[Best] = [(0, [])] * (len(given) + 1)
    for target in own:
        row: list[Best] = [(0, [])]
        for index, source in enumerate(given):
            gain = sum(target.tensors[key].numel() for key in _fitting(target, source))
            paired = (above[index][0] + gain, [*above[index][1], (target, source)])
            row.append(max(row[-1], above[index + 1], paired, key=lambda best: best[0]))
        above = row
    return above[-1][1]


def _copy_classes(target: _Piece, source: _Piece, classes: list[str], known: list[str]) -> list[int]:
    """Copy the outputs of the classes that both name, and return their indices among `classes`."""
    tensors = [(tensor, source.tensors.get(key, torch.empty(0))) for key, tensor in target.tensors.items()]
    shared = match_classes(classes, known).pairs
    if shared == [(row, row) for row in range(max(len(classes), len(known)))]:
        if any(tensor.shape != other.shape for tensor, other in tensors):
            return []
        for tensor, other in tensors:
            tensor.copy_(other)
    else:
        # Only where each class has one row. Anchors or a background class give it several, or shift it.
        if any(len(own) != len(classes) or other.shape != (len(known), *own.shape[1:]) for own, other in tensors):
            return []
        for (tensor, other), (row, known_row) in product(tensors, shared):
            tensor[row] = other[known_row]
    return [row for row, _ in shared]
