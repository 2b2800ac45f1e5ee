"""Finds images that are other images saved again or resized.

Thumbnails only propose pairs, since all frames of a fixed camera look alike there. The pixels decide.
"""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from detlab.data.curation.signatures import Signature
from detlab.data.image_header import ImageHeader, read_header
from detlab.data.images import Image, read_image
from detlab.study import machine

_THUMBNAIL_LIMIT = 12
"""In grey levels, of 255, like the other limits."""
_TRIES = 2


@dataclass(frozen=True)
class _Limits:
    """How far a copy may differ from its original."""

    overview: float
    """In any cell of the 32×32 overview."""
    mean: float
    """In brightness, over all pixels."""
    local: float
    """At any pixel, after a blur that removes compression noise but not a small object."""
    edge_share: float
    """Is added to `local`, as a share of the contrast that both images have at that place."""


# One camera's frames share their size and encoding, and differ by sensor noise at least. Saving an image again with
# the encoding that it has hardly changes its brightness.
_SAME_ENCODING = _Limits(overview=4, mean=0.4, local=6, edge_share=0)
_SAME_SIZE = _Limits(overview=16, mean=math.inf, local=12, edge_share=0.2)
_RESIZED = _Limits(overview=56, mean=math.inf, local=12, edge_share=0.6)
"""Ways of resizing differ most at edges."""


@dataclass(frozen=True)
class _Candidate:
    path: Path
    header: ImageHeader
    overview: NDArray[np.float64]
    """The image in grey at 32×32, flat, from all of its pixels."""


def find_resaved(
    root: Path, ours: Sequence[str], theirs: Sequence[str], signatures: Mapping[str, Signature]
) -> dict[str, str]:
    """For each file of `ours` that shows the same picture as one of `theirs`, that one."""
    if not (ours := _alike(ours, theirs, signatures)):
        return {}
    theirs = _alike(theirs, ours, signatures)
    with ThreadPoolExecutor(machine.threads()) as pool:
        originals = list(pool.map(lambda file: _candidate(root / file)[0], theirs))
        overviews = np.stack([original.overview for original in originals])
        lengths = np.square(overviews).sum(axis=1)

        def original_of(file: str) -> str | None:
            own, image = _candidate(root / file)
            for index in np.argsort(lengths - 2 * overviews @ own.overview, kind="stable")[:_TRIES]:
                if _is_copy(own, image, originals[index]):
                    return theirs[index]
            return None

        found = tqdm(pool.map(original_of, ours), "Comparing pixels", len(ours), unit=" images", delay=1, disable=None)
        return {file: original for original, file in zip(found, ours, strict=True) if original}


def _alike(ours: Sequence[str], theirs: Sequence[str], signatures: Mapping[str, Signature]) -> list[str]:
    """Those of `ours` whose thumbnail is close to one of `theirs` in every cell."""
    if not (ours and theirs):
        return []
    from scipy.spatial import KDTree

    own, other = (
        np.frombuffer(b"".join(signatures[file].thumbnail for file in files), np.uint8).reshape(len(files), -1)
        for files in (ours, theirs)
    )
    distances, _ = KDTree(other).query(own, p=np.inf, distance_upper_bound=_THUMBNAIL_LIMIT + 0.5)
    return [ours[index] for index in np.flatnonzero(np.isfinite(distances)).tolist()]


def _candidate(path: Path) -> tuple[_Candidate, Image]:
    with path.open("rb") as stream:
        header = read_header(stream)
    image = read_image(path)
    overview = _resized(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32), (32, 32)).ravel()
    # Exact in float64, so that every machine ranks the candidates alike.
    return _Candidate(path, header, (overview * 16).round().astype(np.float64) / 16), image


def _resized(image: NDArray, size: tuple[int, int]) -> NDArray:
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _is_copy(own: _Candidate, image: Image, other: _Candidate) -> bool:
    is_resized = own.header.size != other.header.size
    limits = _RESIZED if is_resized else _SAME_ENCODING if own.header == other.header else _SAME_SIZE
    if np.abs(own.overview - other.overview).max() > limits.overview:
        return False
    original = read_image(other.path)
    size = min(image.shape[1], original.shape[1]), min(image.shape[0], original.shape[0])
    image, original = (cv2.cvtColor(_resized(pixels, size), cv2.COLOR_RGB2YCrCb) for pixels in (image, original))
    if cv2.mean(cv2.absdiff(image, original))[0] > limits.mean:
        return False
    return _largest_local_difference(image, original, limits.edge_share) <= limits.local


def _largest_local_difference(first: Image, second: Image, edge_share: float) -> float:
    """Of two images in YCrCb."""
    blurred = [cv2.GaussianBlur(image, (0, 0), 1.5) for image in (first, second)]
    square = np.ones((5, 5), np.uint8)
    contrast = np.minimum(*(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, square) for image in blurred))
    excess = cv2.addWeighted(cv2.absdiff(*blurred), 1, contrast, -edge_share, 0)
    brightness, *colours = (float(channel.max()) for channel in cv2.split(excess))
    return max(brightness, max(colours) / 3)  # Compression keeps less of colour than of brightness.
