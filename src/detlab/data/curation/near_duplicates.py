"""Decodes every image once: to prove that it can be read, and to find the ones that look alike."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from detlab.data.problems import Problem
from detlab.data.record import Dataset
from detlab.files import file_digest, replacing
from detlab.study import machine

NEAR = 4
"""The most bits, of 64, in which the signatures of near-duplicates differ."""
_BLOCK = 4096


def signature(path: Path, size: Sequence[int]) -> int | None:
    """The perceptual hash (the signs of the lowest frequencies), or None unless it decodes to `size`."""
    # A JPEG decodes several times faster at an eighth of its size.
    shrink, mode = (8, cv2.IMREAD_REDUCED_GRAYSCALE_8) if min(size) >= 512 else (1, cv2.IMREAD_GRAYSCALE)
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), mode)
    except (OSError, cv2.error):
        return None
    if image is None or np.abs(np.multiply(image.shape[::-1], shrink) - size).max() >= shrink:
        return None
    waves = cv2.dct(cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA).astype(np.float32))[:8, :8]
    return int.from_bytes(np.packbits(waves > np.median(waves)).tobytes())


def survey(root: Path, dataset: Dataset, memory: Path | None = None) -> tuple[dict[str, int], list[Problem]]:
    """The signature of each file, and a problem for each that has none. `memory` is a folder for earlier results."""
    path = memory and memory / f"signatures-{file_digest(Path(__file__))[:12]}"
    try:
        known = msgspec.msgpack.decode(path.read_bytes(), type=dict[str, int]) if path else {}
    except (FileNotFoundError, msgspec.DecodeError):
        known = {}
    signatures, problems, remembered = {}, [], {}
    for name, split in dataset.splits.items():
        with ThreadPoolExecutor(machine.threads()) as pool:
            results = pool.map(
                lambda file, digest, size: known[digest] if digest in known else signature(root / file, size),
                split.files,
                split.digests,
                split.sizes.tolist(),
            )
            shown = tqdm(results, f"Decoding {name}", len(split), unit=" images", delay=1, disable=None)
            for found, file, digest in zip(shown, split.files, split.digests, strict=True):
                if found is None:
                    message = "is cut short or damaged, and cannot be read as an image. Replace or remove it."
                    problems.append(Problem(file, None, message, split=name, image=file))
                else:
                    signatures[file] = remembered[digest] = found
    if path:
        with replacing(path) as draft:
            draft.write_bytes(msgspec.msgpack.encode(remembered))
    return signatures, problems


def nearest_alike(ours: Sequence[int], theirs: Sequence[int]) -> dict[int, int]:
    """For each of `ours` that has a near-duplicate among `theirs`, the index of the nearest."""
    mine, places = np.unique(np.array(ours, np.uint64), return_inverse=True)
    others, firsts = np.unique(np.array(theirs, np.uint64), return_index=True)
    # Distance and index in one number, so that the minimum picks both.
    none = (NEAR + 1) * len(theirs)
    best = np.full(len(mine), none)
    for left, right in _candidates(mine, others):
        distances = np.bitwise_count(mine[left] ^ others[right]).astype(np.int64)
        np.minimum.at(best, left, distances * len(theirs) + firsts[right])
    return {index: code % len(theirs) for index, code in enumerate(best[places].tolist()) if code < none}


def _candidates(mine: NDArray[np.uint64], others: NDArray[np.uint64]) -> Iterator[tuple[NDArray, NDArray]]:
    """Signatures within NEAR bits agree wholly on one of NEAR + 1 bands, so no other pair need be compared."""
    for band in range(NEAR + 1):
        mask = np.uint64(sum(1 << bit for bit in range(band, 64, NEAR + 1)))
        order = np.argsort(others & mask)
        keys = (others & mask)[order]
        for start in range(0, len(mine), _BLOCK):
            block = mine[start : start + _BLOCK] & mask
            first = np.searchsorted(keys, block)
            counts = np.searchsorted(keys, block, side="right") - first
            left = np.repeat(np.arange(len(block)), counts)
            yield start + left, order[np.arange(len(left)) + (first - np.cumsum(counts) + counts)[left]]
