"""Copy-paste of boxes, after Kisantal et al., "Augmentation for small object detection" (2019).

Detection datasets have no masks, so an object is pasted with the background inside its box.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from detlab.train.augment.sample import Floats, Labels, Sample

TRIES = 8
"""Places that are tried for each object."""


def copy_paste(
    sample: Sample, random: np.random.Generator, another: Callable[[], Sample], chance: float = 0.5, count: int = 8
) -> Sample:
    """With this `chance`, paste up to `count` objects of another sample where this one has no box.

    Only objects that touch no other box are copied, so a piece of an object never arrives without its label.
    """
    if not 0 <= chance <= 1:
        raise ValueError(f"chance must be from 0 to 1, not {chance}")
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"count must be a whole number from 1 up, not {count}")
    if random.random() >= chance:
        return sample
    source, labels, side = another(), sample.labels, len(sample.image)
    patches = np.hstack([np.floor(source.boxes[:, :2]), np.ceil(source.boxes[:, 2:])]).astype(int)
    alone = ~source.ignored & (_overlap(patches, source.boxes).sum(1) == 1)
    for row in random.permutation(np.flatnonzero(alone))[:count]:
        left, top, right, bottom = patch = patches[row]
        shifts = np.tile(random.integers(-patch[:2], side - patch[2:], (TRIES, 2), endpoint=True), 2)
        if len(free := shifts[~_overlap(patch + shifts, labels.boxes).any(1)]):
            x1, y1, x2, y2 = patch + free[0]
            sample.image[y1:y2, x1:x2] = source.image[top:bottom, left:right]
            pasted = source.select(np.array([row])).labels
            labels = Labels.join([labels, pasted._replace(boxes=pasted.boxes + free[0])])
    return Sample(sample.image, *labels)


def _overlap(patches: NDArray[np.int64], boxes: Floats) -> NDArray[np.bool_]:
    """(patches, boxes): whether the two share any area."""
    along = (patches[:, None, :2] < boxes[:, 2:]) & (patches[:, None, 2:] > boxes[:, :2])
    return along[..., 0] & along[..., 1]
