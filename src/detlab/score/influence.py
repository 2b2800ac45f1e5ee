"""How much each validation image moves a model's AP. From this follows how AP would vary on other images.

An image's influence is the derivative of AP with respect to the image's weight (the infinitesimal jackknife). A
resampled split's AP is then close to the sum of its images' influences, so no resample has to be scored, and the
influences of a flight or video simply add up.
"""

import numpy as np

from detlab.data.ignored_regions import in_ignored_region
from detlab.data.naming import flight_of
from detlab.data.record import Detections, Split
from detlab.score import matching, visdrone
from detlab.score.matching import Flags, Floats, Indices
from detlab.score.protocols import PROTOCOLS
from detlab.study.evaluate import Protocol

INFLUENCE = "influence.npz"
"""Beside each model's scores: `influence` under each protocol's name."""
BLOCKS = 10


def groups_of(split: Split, flight_pattern: str | None = None) -> Indices:
    """For each image, the number of its flight or video. An image that belongs to none is a group of its own.

    A split that is all one video is cut into BLOCKS stretches of consecutive frames.
    """
    names = [flight_of(file, flight_pattern) or f"/{file}" for file in split.files]
    groups = np.unique(names, return_inverse=True)[1]
    return groups if groups.any() else np.arange(len(split)) * min(BLOCKS, len(split)) // len(split)


def influence(ground_truth: Split, detections: Detections, class_count: int, protocol: Protocol, format: str) -> Floats:
    """(images,): each image's influence on AP, in points of AP.

    Args:
        ground_truth: The split that was scored.
        detections: The model's boxes on it.
        class_count: The dataset's number of classes.
        protocol: The protocol of the AP.
        format: The dataset's format, which sets the COCO protocol's detection cap.

    Example:
        The standard error of AP over independent images is `np.linalg.norm(influence(val, found, 10, "coco", "yolo"))`.
    """
    found, counted, hits, judged = _outcomes(ground_truth, matching.best_first(detections), protocol, format)
    images = len(ground_truth)
    total, weighted, presence, weights = np.zeros(images), np.zeros(images), np.zeros(images), []
    for label, rows in enumerate(matching.ranked_by_class(found, class_count)):
        objects = np.bincount(ground_truth.owners[counted & (ground_truth.labels == label)], minlength=images)
        if not objects.any():
            continue
        area, own = _class_influence(hits[rows], judged[rows], found.images[rows], objects)
        # The VisDrone toolkit weights a class by the number of images that show it, so images move the weights too.
        # Under any protocol, a class that only one image shows leaves the mean with that image.
        shown = (objects > 0) * (protocol == "visdrone" or np.count_nonzero(objects) == 1)
        weight = shown.sum() or 1
        total, weighted, presence = total + weight * own, weighted + area * shown, presence + shown
        weights.append((area, weight))
    if not weights:
        return total
    areas, shares = np.transpose(weights)
    return 100 * (total + weighted - np.average(areas, weights=shares) * presence) / shares.sum()


def _outcomes(
    ground_truth: Split, found: Detections, protocol: Protocol, format: str
) -> tuple[Detections, Flags, Flags, Flags]:
    """The detections and objects that the protocol counts, and (detections, thresholds): right, and not ignored."""
    counted = ~ground_truth.ignored
    if protocol == "visdrone":
        counted, kept = visdrone.outside_regions(ground_truth, found)
        found = matching.take(found, kept)
    if (rules := PROTOCOLS[protocol]).cap:
        capped = found.images + len(ground_truth) * found.labels * rules.caps_each_class
        order = np.argsort(capped, kind="stable")
        ranks = np.arange(len(order)) - np.searchsorted(capped[order], capped[order])
        found = matching.take(found, np.sort(order[ranks < rules.cap(format)]))
    pairs = matching.candidates(found, ground_truth, counted)
    hits = matching.match(pairs, matching.iou(found, ground_truth, pairs), len(found.scores)) >= 0
    ignored = in_ignored_region(ground_truth, found) & (protocol == "coco")
    return found, counted, hits, hits | ~ignored[:, None]


def _class_influence(hits: Flags, judged: Flags, owners: Indices, objects: Indices) -> tuple[float, Floats]:
    """One class's AP and each image's influence on it, from its detections in order of falling confidence.

    AP = Σ envelope(i) / objects, over the right detections i. An image adds objects, adds right detections, and
    changes the precision at every later rank where the envelope peaks.
    """
    # What follows the last right detection changes nothing.
    end = np.flatnonzero(hits.any(1)).max(initial=-1) + 1
    if not end:
        return 0.0, np.zeros(len(objects))
    hits, judged, owners = hits[:end], judged[:end], owners[:end]
    true, made = hits.cumsum(0), judged.cumsum(0).clip(1)
    precision = true / made
    envelope = matching.envelope(precision)
    peaks = hits & (precision == envelope)
    # The right detections since the previous peak all take this peak's precision.
    served = np.diff(np.maximum.accumulate(true * peaks), axis=0, prepend=0) / made
    gain, loss = (part[::-1].cumsum(0)[::-1] for part in (served, served * precision))
    changes = (hits * (envelope + gain) - judged * loss).mean(1)
    count = objects.sum()
    area = (hits * envelope).mean(1).sum() / count
    own = (np.bincount(owners, changes, len(objects)) - area * objects) / count
    # An image that holds much of a rare class pulls that class's AP towards itself, which hides part of its influence.
    return float(area), own / np.sqrt(1 - (objects / count).clip(max=0.75))
