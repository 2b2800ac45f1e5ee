"""Decodes every image once: to verify that it can be read, and to keep the little that comparing images needs."""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import msgspec
import numpy as np
from tqdm import tqdm

from detlab.data.image_header import UNREADABLE, ImageError, read_header
from detlab.data.images import DAMAGED, decode_pixels, is_cut_jpeg
from detlab.data.problems import Problem
from detlab.data.record import Dataset
from detlab.files import replacing
from detlab.study import machine
from detlab.study.statements import code_digest


class Signature(msgspec.Struct, frozen=True, array_like=True, gc=False):
    hash: int
    """The perceptual hash: the signs of the 64 lowest frequencies."""
    thumbnail: bytes
    """The image in grey, at 8×8."""
    is_deep: bool = False
    has_extra_band: bool = False


Signatures = tuple[dict[str, Signature], list[Problem]]
"""The signature of each file, and a problem for each file that has none."""


def signature(path: Path) -> Signature | str:
    """The image's signature, or what is wrong with the image."""
    try:
        content = path.read_bytes()
        header = read_header(io.BytesIO(content))
        is_jpeg = header.codec == "JPEG"
        # A JPEG decodes several times faster at an eighth of its size.
        shrink = 8 if is_jpeg and min(header.size) >= 512 else 1
        grey = cv2.IMREAD_REDUCED_GRAYSCALE_8 if shrink > 1 else cv2.IMREAD_GRAYSCALE
        image = decode_pixels(content, header, grey if is_jpeg else cv2.IMREAD_COLOR_RGB)
        if np.abs(np.multiply(image.shape[1::-1], shrink) - header.size).max() >= shrink:
            return DAMAGED
        if is_jpeg and is_cut_jpeg(content, image):
            return "is cut short: its data ends early, and the rest of the image is grey. Replace or remove it."
    except OSError:
        return UNREADABLE
    except ImageError as error:
        return str(error)
    small = cv2.resize(
        image if is_jpeg else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (32, 32), interpolation=cv2.INTER_AREA
    )
    waves = cv2.dct(small.astype(np.float32))[:8, :8]
    return Signature(
        int.from_bytes(np.packbits(waves > np.median(waves)).tobytes()),
        cv2.resize(small, (8, 8), interpolation=cv2.INTER_AREA).tobytes(),
        header.is_deep,
        bool(header.extra_bands),
    )


def read_signatures(root: Path, dataset: Dataset, memory: Path | None = None) -> Signatures:
    """`memory` is a folder that keeps earlier results, under the images' content hashes."""
    path = memory and memory / f"signatures-{code_digest(__name__)[:12]}"
    try:
        known = msgspec.msgpack.decode(path.read_bytes(), type=dict[str, Signature]) if path else {}
    except (FileNotFoundError, msgspec.DecodeError):
        known = {}
    signatures, problems, remembered = {}, [], {}
    for name, split in dataset.splits.items():
        with ThreadPoolExecutor(machine.threads()) as pool:
            results = pool.map(
                lambda file, digest: known.get(digest) or signature(root / file), split.files, split.digests
            )
            shown = tqdm(results, f"Decoding {name}", len(split), unit=" images", delay=1, disable=None)
            for found, file, digest in zip(shown, split.files, split.digests, strict=True):
                if isinstance(found, str):
                    problems.append(Problem(file, None, found, split=name, image=file))
                else:
                    signatures[file] = remembered[digest] = found
    if path:
        with replacing(path) as draft:
            draft.write_bytes(msgspec.msgpack.encode(remembered))
    return signatures, problems
