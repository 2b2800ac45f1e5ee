"""Finds near duplicates: images whose perceptual hashes differ in few bits."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

NEAR = 4
"""The most bits, of 64, in which the hashes of near duplicates differ."""
_BLOCK = 4096


def nearest_alike(ours: Sequence[int], theirs: Sequence[int]) -> dict[int, int]:
    """For each of `ours` that has a near duplicate among `theirs`, the index of the nearest."""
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
    """Hashes within NEAR bits agree wholly on one of NEAR + 1 bands, so no other pair need be compared."""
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
