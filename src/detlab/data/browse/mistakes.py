"""A run's predictions beside the ground truth in FiftyOne, which marks each as correct or wrong.

Import this only inside `database.connected`.
"""

import hashlib

import fiftyone as fo
import numpy as np
from fiftyone import ViewField
from pymongo import UpdateOne

from detlab.data.browse.fiftyone_dataset import Catalogue, detections
from detlab.data.ignored_regions import in_ignored_region
from detlab.data.record import Dataset, Detections


def show_predictions(
    catalogue: Catalogue, dataset: Dataset, label: str, found: Detections, confidence: float
) -> fo.DatasetView:
    """The validation images, those with the most false and missed boxes at IoU 0.5 first."""
    samples, title = catalogue.samples, f"Worst images of {label}"
    field, evaluation = (f"{prefix}_{label.replace('-', '_')}" for prefix in ("found", "eval"))
    columns = (found.images, found.boxes, found.scores, found.labels, np.array(confidence))
    key = hashlib.sha256(b"".join(column.tobytes() for column in columns)).hexdigest()
    if samples.has_saved_view(title):
        if samples.info.get(field) == key:
            return samples.load_saved_view(title)
        samples.delete_saved_view(title)
    if samples.has_evaluation(evaluation):
        samples.delete_evaluation(evaluation)
    samples.add_sample_field(field, fo.EmbeddedDocumentField, embedded_doc_type=fo.Detections)

    val, view = dataset.splits["val"], catalogue.remaining("val")
    ids = dict(zip(*view.values(["file", "_id"]), strict=True))
    shown = np.flatnonzero((found.scores >= confidence) & ~in_ignored_region(val, found))
    shown = shown[np.argsort(found.images[shown], kind="stable")]
    updates = []
    for image, rows in enumerate(np.split(shown, np.searchsorted(found.images[shown], np.arange(1, len(val))))):
        names = [dataset.classes[index] for index in found.labels[rows]]
        extras = ({"confidence": score} for score in found.scores[rows].tolist())
        value = detections(found.boxes[rows], val.sizes[image], names, extras)
        updates.append(UpdateOne({"_id": ids[val.files[image]]}, {"$set": {field: value}}))
    samples._bulk_write(updates)

    view.evaluate_detections(field, gt_field="truth", eval_key=evaluation, method="coco")
    worst = view.sort_by(ViewField(f"{evaluation}_fp") + ViewField(f"{evaluation}_fn"), reverse=True)
    samples.info = samples.info | {field: key}
    samples.save_view(title, worst)
    return samples.load_saved_view(title)
