"""From a detector's raw output to its boxes. Needs no torch, so that exports run without it."""

from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from detlab.data.ignored_regions import intersection

if TYPE_CHECKING:
    from torch import Tensor

Boxes = NDArray[np.float32]
"""(n, 6): x1, y1, x2, y2, confidence, class; best first."""
_MANY = 12_000
"""Boxes of one class, past which comparing every pair takes longer than searching for neighbours."""


def select(
    output: "Tensor | NDArray[np.float32]",
    confidence: float,
    iou: float,
    max_detections: int,
    multi_label: bool,
    nms_free: bool,
) -> list[Boxes]:
    """Each image's boxes, from (B, 4 + classes, candidates). With `multi_label` a box may have several classes."""
    found = []
    for image in output:
        if not isinstance(image, np.ndarray):
            # Filter first, so that little leaves a GPU.
            image = image.detach()[:, image[4:].amax(0) > confidence].float().cpu().numpy()
        columns = np.flatnonzero(image[4:].max(0) > confidence)
        if multi_label:
            labels, among = np.nonzero(image[4:, columns] > confidence)
            columns = columns[among]
        else:
            labels = image[4:, columns].argmax(0)
        centres, sizes = image[:2], image[2:4]
        corners = np.concatenate([centres - sizes / 2, centres + sizes / 2]).T
        scores = image[4 + labels, columns]
        kept = _survivors(corners, columns, scores, labels, 1.0 if nms_free else iou, max_detections)
        found.append(np.hstack([corners[columns[kept]], scores[kept, None], labels[kept, None]], dtype=np.float32))
    return found


def suppress(boxes: Boxes, iou: float, max_detections: int) -> Boxes:
    """Greedy NMS within each class, of rows in any order."""
    return boxes[_survivors(boxes[:, :4], np.arange(len(boxes)), boxes[:, 4], boxes[:, 5], iou, max_detections)]


def _survivors(
    corners: NDArray, places: NDArray[np.intp], scores: NDArray, labels: NDArray, iou: float, limit: int
) -> NDArray[np.intp]:
    """The best `limit` candidates that NMS keeps, where candidate `i` has the box `corners[places[i]]`.

    Only a better box can suppress another. So candidates are taken best first, in growing rounds, and those that are
    left when `limit` have survived are never sorted or compared. The result is exact.
    """
    kept, waiting = np.empty(0, np.intp), np.arange(len(scores))
    count = 4 * limit
    while len(waiting) and len(kept) < limit:
        if len(waiting) > count:
            waiting = waiting[np.argpartition(-scores[waiting], count)]
        best, waiting = np.sort(waiting[:count]), waiting[count:]
        kept = np.concatenate([kept, best[np.argsort(-scores[best], kind="stable")]])
        if iou < 1:
            kept = kept[_unsuppressed(corners[places[kept]], labels[kept], iou)]
        count *= 2
    return kept[:limit]


def _unsuppressed(corners: NDArray, labels: NDArray, iou: float) -> NDArray[np.bool_]:
    """Which of these boxes, given best first, no better box of their class suppresses."""
    rectangles = corners.astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    alive = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        if len(rows) > _MANY:
            alive[rows] = _unsuppressed_by_neighbours(rectangles[rows], iou)
            continue
        ranks = np.arange(len(rows), 0, -1, dtype=np.float32)
        alive[rows[np.asarray(cv2.dnn.NMSBoxes(rectangles[rows], ranks, 0, iou), np.intp)]] = True
    return alive


def _unsuppressed_by_neighbours(rectangles: NDArray[np.float64], iou: float) -> NDArray[np.bool_]:
    """The same for one class, without comparing every pair: for the tens of thousands of boxes of a sliced frame.

    A box that overlaps another by more than `iou` is at most 1 / `iou` times its size, so their centres are close.
    """
    from scipy.spatial import KDTree

    sizes = rectangles[:, 2:]
    centres, areas, reach = rectangles[:, :2] + sizes / 2, sizes.prod(1), sizes.max(1) * (1 + 1 / iou) / 2
    tree, alive = KDTree(centres), np.ones(len(rectangles), bool)
    for best in range(len(rectangles)):
        if alive[best]:
            near = np.array(tree.query_ball_point(centres[best], reach[best], p=np.inf), np.intp)
            shared = intersection(rectangles[near], rectangles[best])
            alive[near[(near > best) & (shared > iou * (areas[near] + areas[best] - shared))]] = False
    return alive
