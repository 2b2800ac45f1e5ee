"""Scores for the training curve. They choose nothing: the stored model is always the last epoch's."""

import numpy as np
import torch

from detlab.data.cache import ImageCache
from detlab.data.images import letterbox, undo_letterbox
from detlab.data.record import Dataset, Detections
from detlab.models.detector import Detector
from detlab.models.folding import fold
from detlab.models.nms import select
from detlab.score.protocols import default_protocol, score
from detlab.study.evaluate import EvaluateSettings
from detlab.train.hardware import Hardware


@torch.no_grad()
def validate(
    detector: Detector, dataset: Dataset, images: ImageCache, pixels: int, hardware: Hardware, limits: EvaluateSettings
) -> dict[str, float]:
    """`pixels` is the size of a training pass, which is known to fit in memory."""
    folded, split = fold(detector), images.split
    batch = max(1, pixels // images.frame[0] ** 2)
    found = []
    for start in range(0, len(split), batch):
        indices = range(start, min(start + batch, len(split)))
        frames = torch.from_numpy(np.stack([letterbox(images[index], images.frame) for index in indices]))
        # In FP32, since bfloat16 rounds a coordinate past 256 to two pixels.
        output = folded(frames.to(hardware.device).permute(0, 3, 1, 2) / 255)
        boxes = select(output, limits.confidence, limits.iou, limits.max_detections, True, folded.nms_free)
        found += [
            undo_letterbox(rows, tuple(split.sizes[i]), images.frame) for i, rows in zip(indices, boxes, strict=True)
        ]
    scores = score(
        split,
        Detections.gather(found),
        dataset.classes,
        limits.protocol or default_protocol(dataset.format),
        dataset.format,
    )
    return {f"val/{name}": value for name in ("AP", "AP50") if (value := scores.summary[name]) is not None}
