"""The COCO protocol for boxes, as `pycocotools` computes it."""

import hotcoco
import numpy as np

from detlab.data.record import ANY_CLASS, Detections, Split
from detlab.score.matching import Floats

SIZES = {"s": 1, "m": 2, "l": 3}


def _mean(values: Floats) -> float:
    """COCO writes -1 where there is nothing to find."""
    known = values[values > -1]
    return float(known.mean()) if known.size else np.nan


def cap(format: str) -> int:
    """How many detections count for each image and class."""
    return 500 if format == "visdrone" else 100


def evaluator(truth: Split, found: Detections, class_count: int, caps: list[int]) -> hotcoco.COCOeval:
    """Set up, and not yet evaluated."""
    # Equal confidences are ranked by image id.
    by_id = sorted(range(len(truth)), key=lambda image: (isinstance(truth.ids[image], str), truth.ids[image]))
    ids = np.argsort(by_id) + 1
    # An ignored region is a crowd of every class.
    own, regions = np.flatnonzero(truth.labels >= 0), np.flatnonzero(truth.labels == ANY_CLASS)
    rows = np.concatenate([own, np.repeat(regions, class_count)])
    labels = np.concatenate([truth.labels[own], np.tile(np.arange(class_count), len(regions))])
    dataset = hotcoco.COCO.from_arrays(
        [{"id": id, "width": w, "height": h} for id, (w, h) in zip(ids.tolist(), truth.sizes.tolist(), strict=True)],
        [{"id": label + 1, "name": str(label)} for label in range(class_count)],
        ids[truth.owners[rows]],
        labels + 1,
        truth.boxes[rows],
        area=truth.areas[rows],
        iscrowd=truth.ignored[rows],
    )
    results = dataset.load_res(np.column_stack([ids[found.images], found.boxes, found.scores, found.labels + 1]))
    evaluation = hotcoco.COCOeval(dataset, results, "bbox")
    evaluation.params.max_dets = caps
    return evaluation


def score(truth: Split, found: Detections, class_count: int, format: str, cap: int) -> tuple[dict[str, float], Floats]:
    caps = sorted({1, 10, 100, cap})
    evaluation = evaluator(truth, found, class_count, caps)
    evaluation.evaluate()
    evaluation.accumulate()
    tables = evaluation.eval
    assert tables is not None
    # (thresholds, recalls, classes, sizes) and (thresholds, classes, sizes, caps).
    precision, recall = tables["precision"][..., -1], tables["recall"]
    summary = {
        "AP": _mean(precision[..., 0]),
        "AP50": _mean(precision[0, ..., 0]),
        "AP75": _mean(precision[5, ..., 0]),
        **{f"AP{name}": _mean(precision[..., size]) for name, size in SIZES.items()},
        **{f"AR{most}": _mean(recall[:, :, 0, place]) for place, most in enumerate(caps)},
        **{f"AR{name}": _mean(recall[:, :, size, -1]) for name, size in SIZES.items()},
    }
    return summary, np.array([_mean(precision[:, :, label, 0]) for label in range(class_count)])
