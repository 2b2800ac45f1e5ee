"""Finds images that are other images saved again or resized.

Thumbnails only propose pairs, since all frames of a fixed camera look alike there. The pixels decide.
"""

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

# In grey levels, of 255.
_THUMBNAIL_LIMIT = 8
_OVERVIEW_LIMIT = 16
_SAME_ENCODING_LIMIT = 0.5
_FLAT_LIMIT = 12
_EDGE_SHARE = 0.5
"""Of the contrast that both images have at a place. Resizing methods differ most at edges."""
_TRIES = 2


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
    return [ours[index] for index in np.flatnonzero(np.isfinite(distances))]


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
    if np.abs(own.overview - other.overview).max() > _OVERVIEW_LIMIT:
        return False
    original = read_image(other.path)
    # One camera's frames share their size and encoding, and differ by sensor noise at least. Saving an image again
    # with the encoding that it has changes next to nothing.
    if own.header == other.header and cv2.absdiff(image, original).mean() > _SAME_ENCODING_LIMIT:
        return False
    size = min(image.shape[1], original.shape[1]), min(image.shape[0], original.shape[0])
    return _largest_local_difference(_resized(image, size), _resized(original, size)) <= _FLAT_LIMIT


def _largest_local_difference(first: Image, second: Image) -> float:
    """What is left of the difference after a blur, which removes compression noise but not a small object."""
    blurred = [cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb), (0, 0), 1.5) for image in (first, second)]
    square = np.ones((5, 5), np.uint8)
    contrast = np.minimum(*(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, square) for image in blurred))
    excess = cv2.addWeighted(cv2.absdiff(*blurred), 1, contrast, -_EDGE_SHARE, 0).max(axis=(0, 1))
    return max(float(excess[0]), excess[1:].max() / 2)  # Compression keeps less of colour than of brightness.
