"""The protocol of the official VisDrone2018-DET toolkit."""

import numpy as np

from detlab.data.record import ANY_CLASS, Detections, Split
from detlab.score import matching
from detlab.score.matching import Flags, Floats, Indices

CAPS = (1, 10, 100, 500)


def cap(format: str) -> int:
    """How many detections count for each image."""
    return CAPS[-1]


def _whole(boxes: Floats) -> Floats:
    """Rounded with halves away from zero, and at least 1."""
    return np.floor(boxes + 0.5).clip(1)


def _half_covered(boxes: Floats, regions: Floats, size: Indices) -> Flags:
    """The toolkit paints a mask of pixels. The regions' edges cut the image into few cells, which count the same."""
    boxes, regions = _whole(boxes), _whole(regions)
    painted, covered = [], []
    for axis in (0, 1):
        low, high = regions[:, axis] - 1, regions[:, axis] + regions[:, axis + 2]
        edges = np.unique(np.concatenate([low, high]).clip(max=size[axis]))
        painted.append((low[:, None] <= edges[:-1]) & (edges[1:] <= high[:, None]))
        start = boxes[:, axis, None]
        covered.append(
            (np.minimum(start + boxes[:, axis + 2, None], edges[1:]) - np.maximum(start, edges[:-1])).clip(0)
        )
    pixels = (covered[0] @ (painted[0].T @ painted[1]) * covered[1]).sum(1)
    return 2 * pixels >= boxes[:, 2] * boxes[:, 3]


def outside_regions(truth: Split, found: Detections) -> tuple[Flags, Flags]:
    """Which ground-truth rows and which detections count, by the toolkit's own test of ignored regions."""
    counted, kept = ~truth.ignored, np.ones(len(found.scores), bool)
    starts = matching.image_starts(found, truth)
    for image in np.unique(truth.owners[truth.labels == ANY_CLASS]):
        own, detected = truth.rows(image), slice(starts[image], starts[image + 1])
        regions = truth.boxes[own][truth.labels[own] == ANY_CLASS]
        covered = _half_covered(np.vstack([truth.boxes[own], found.boxes[detected]]), regions, truth.sizes[image])
        counted[own] &= ~covered[: own.stop - own.start]
        kept[detected] = ~covered[own.stop - own.start :]
    return counted, kept


def score(truth: Split, found: Detections, class_count: int, format: str, cap: int) -> tuple[dict[str, float], Floats]:
    counted, kept = outside_regions(truth, found)
    found = matching.take(found, kept)
    ranks = np.arange(len(found.images)) - matching.image_starts(found, truth)[found.images]
    found, ranks = matching.take(found, ranks < cap), ranks[ranks < cap]
    pairs = matching.candidates(found, truth, counted)
    # A cap keeps an image's best detections, whose matches the weaker ones cannot change.
    hits = matching.match(pairs, matching.iou(found, truth, pairs), len(ranks)) >= 0

    names = ["AP", "AP50", "AP75", *(f"AR{most}" for most in CAPS)]
    figures, weights = np.full((class_count, len(names)), np.nan), np.zeros(class_count)
    for label, rows in enumerate(matching.ranked_by_class(found, class_count)):
        owners = truth.owners[counted & (truth.labels == label)]
        if not len(owners):
            continue
        precision, _ = matching.precision_recall(hits[rows], len(owners))
        areas = (matching.envelope(precision) * hits[rows]).sum(0) / len(owners)
        recalls = [hits[rows[ranks[rows] < most]].sum(0).mean() / len(owners) for most in CAPS]
        figures[label], weights[label] = [areas.mean(), areas[0], areas[5], *recalls], len(np.unique(owners))
    means = weights @ np.nan_to_num(figures) / (weights.sum() or np.nan)
    return dict(zip(names, means, strict=True)), figures[:, 0]
