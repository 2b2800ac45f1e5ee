"""The images and video frames of `data.unlabelled` that a student may see."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from detlab.data.curation.resaved_copies import find_resaved
from detlab.data.curation.signatures import read_signatures
from detlab.data.image_header import read_header
from detlab.data.naming import comparable, flight_of, stem
from detlab.data.record import Dataset, Split
from detlab.data.sources.manifest import hash_changed
from detlab.deploy.inference import video
from detlab.deploy.inference.sources import media_files
from detlab.errors import InputError
from detlab.files import content_digest, is_intact, sealing, value_digest
from detlab.study import machine
from detlab.study.data import DataSettings
from detlab.study.lab import Lab

FRAME_SECONDS = 1.0
"""One frame of a video is taken for each such span, since closer frames are nearly the same image."""
_VIDEO_ENDING = re.compile(rf"[._](?:{'|'.join(suffix[1:] for suffix in video.SUFFIXES)})$")


@dataclass(frozen=True)
class Unlabelled:
    """A file's name is its source's place in `data.unlabelled`, then its path from there, such as `0/day/7.jpg`."""

    lab: Lab
    data: DataSettings

    @cached_property
    def _sources(self) -> list[Path]:
        return [self.lab.home / Path(source).expanduser() for source in self.data.unlabelled]

    @property
    def absent(self) -> Path | None:
        """A source that this machine lacks. An empty folder counts, since that is how an unmounted drive looks."""
        found = {name.partition("/")[0] for name in self.paths}
        return next((source for place, source in enumerate(self._sources) if str(place) not in found), None)

    @cached_property
    def paths(self) -> dict[str, Path]:
        """Each image and video."""
        return {
            f"{place}/{file.relative_to(source.parent if file == source else source).as_posix()}": file
            for place, source in enumerate(self._sources)
            for file in media_files(source)
        }

    @cached_property
    def digests(self) -> dict[str, str]:
        found = hash_changed(Path(), [str(path) for path in self.paths.values()], self.lab.state / "hashes/unlabelled")
        return {name: found[str(path)] for name, path in self.paths.items()}

    def images(self) -> dict[str, tuple[Path, str]]:
        """Each image's and frame's file and hash. A frame is named as a file inside its video."""
        if self.absent:
            raise InputError(f"data.unlabelled: {self.absent} has no images or videos on this machine. Mount it.")
        found: dict[str, tuple[Path, str]] = {}
        for name, path in self.paths.items():
            if path.suffix.lower() in video.SUFFIXES:
                frames = _frames(path, self.digests[name])
                found |= {f"{name}/{frame.name}": (frame, content_digest(frame)) for frame in frames}
            else:
                found[name] = path, self.digests[name]
        return found

    def usable(self, dataset: Dataset) -> tuple[Split, dict[str, Path], Counter[str]]:
        """The images that may be trained on, without boxes; their files; and how many were left out for each reason."""
        images, root = self.images(), self.lab.images(self.data)
        held_out = [split for name, split in dataset.splits.items() if name != "train"]
        theirs = {str(root / file): digest for split in held_out for file, digest in _listed(split)}
        ours = {str(path): digest for path, digest in images.values()}
        # Only the files and their hashes are read from this dataset.
        together = Dataset("", [], [], {"unlabelled": _without_boxes(ours | theirs)})
        signatures, problems = read_signatures(Path(), together, self.lab.state / "hashes/unlabelled-signatures")
        if problems and not self.data.skip_broken:
            raise InputError(f"data.unlabelled: {problems[0]} To leave such files out, set data.skip_broken to true.")
        readable, exact = [file for file in ours if file in signatures], set(theirs.values())
        resaved = find_resaved(Path(), readable, [file for file in theirs if file in signatures], signatures)
        copies = {name for name, (path, digest) in images.items() if digest in exact or str(path) in resaved}
        leaks = self._in_flights_of([file for split in held_out for file in split.files], list(images), copies)

        seen, kept, left_out = set(dataset.splits["train"].digests), dict[str, str](), Counter[str]()
        for name, (path, digest) in images.items():
            reasons = {
                "cannot be read": str(path) not in signatures,
                "copy a validation or test image": name in copies,
                "share a flight or video with a validation or test image": name in leaks,
                "repeat a training image or each other": digest in seen,
            }
            if reason := next((reason for reason, holds in reasons.items() if holds), None):
                left_out[reason] += 1
            else:
                seen.add(kept.setdefault(name, digest))
        files = {name: images[name][0] for name in kept}
        return _without_boxes(kept, [_size(file) for file in files.values()]), files, left_out

    def _in_flights_of(self, held_out: list[str], names: list[str], copies: set[str]) -> set[str]:
        """The names whose flight a held-out image has too, as told by its name or by a copy of it."""

        def flight(name: str) -> str | None:
            folder = name.rpartition("/")[0]
            if folder in self.paths:
                return _key(flight_of(folder, self.data.flight) or stem(folder))
            source = self._sources[int(name.partition("/")[0])]
            return _key(flight_of(f"{source.name}/{name.partition('/')[2]}", self.data.flight))

        taken = {_key(flight_of(file, self.data.flight)) for file in held_out}
        # Frames that were cut from `drive.mp4` are often named `drive_0012.jpg`.
        cut_from = {_key(re.sub(r"[-_ .#]\d+$", "", stem(file))) for file in held_out}
        flights = {name: flight(name) for name in names}
        taken |= {flights[name] for name in copies}
        return {
            name
            for name, own in flights.items()
            if own and (own in taken or (own in cut_from and name.rpartition("/")[0] in self.paths))
        }


def _key(flight: str | None) -> str | None:
    return flight and _VIDEO_ENDING.sub("", comparable(flight).casefold())


def _listed(split: Split) -> "zip[tuple[str, str]]":
    return zip(split.files, split.digests, strict=True)


def _size(file: Path) -> tuple[int, int]:
    with file.open("rb") as stream:
        return read_header(stream).size


def _without_boxes(digests: dict[str, str], sizes: list[tuple[int, int]] | None = None) -> Split:
    return Split(
        files=list(digests),
        digests=list(digests.values()),
        ids=list(digests),
        sizes=np.array(sizes or [(0, 0)] * len(digests), np.int64).reshape(-1, 2),
        starts=np.zeros(len(digests) + 1, np.int64),
        boxes=np.empty((0, 4)),
        labels=np.empty(0, np.int64),
        ignored=np.empty(0, bool),
        areas=np.empty(0),
    )


def _frames(file: Path, digest: str) -> list[Path]:
    """Cut once, into this machine's cache."""
    folder = machine.cache_folder() / "frames" / value_digest([digest, FRAME_SECONDS])[:32]
    if not is_intact(folder):
        length = video.check_video(file)
        frames = tqdm(video.read_frames(file, length), f"Reading {file.name}", length[0], unit=" frames", disable=None)
        with sealing(folder) as draft:
            for number, (pixels, rate) in enumerate(frames):
                if number % max(1, round(rate * FRAME_SECONDS)) == 0:
                    encoded = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
                    (draft / f"{number:07}.jpg").write_bytes(encoded.tobytes())
    return sorted(folder.glob("*.jpg"))
