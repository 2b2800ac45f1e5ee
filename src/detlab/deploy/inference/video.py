"""Reads a video's frames, and refuses a video that is cut short or corrupt."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from detlab.data import limits
from detlab.data.images import Image
from detlab.errors import InputError

SUFFIXES = (".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv")
_REPAIR = "Copy it again, or keep its readable part with `ffmpeg -i IN OUT.mp4`."


@contextmanager
def _opened(file: Path, decode: bool) -> Iterator[cv2.VideoCapture]:
    # FFmpeg would take the start of a relative name such as `http:1.mp4` for a protocol.
    video = cv2.VideoCapture(str(file.absolute()), cv2.CAP_FFMPEG, [] if decode else [cv2.CAP_PROP_FORMAT, -1])
    try:
        yield video
    finally:
        video.release()


def _ends_early(frames: int, seconds: float, expected_frames: float, expected_seconds: float) -> bool:
    """Both must fall short. A varying frame rate upsets the count, and a sound track may outlast the picture."""
    slack = min(2, expected_seconds / 10)
    return frames < expected_frames - 1 and seconds < expected_seconds - slack


def check_video(file: Path) -> tuple[int, float]:
    """The number of frames that the file holds, and the second at which they end. Decodes nothing, so it is quick."""
    with _opened(file, decode=False) as video:
        width, height = int(video.get(cv2.CAP_PROP_FRAME_WIDTH)), int(video.get(cv2.CAP_PROP_FRAME_HEIGHT))
        if width * height > limits.PIXELS:
            raise InputError(f"{file} is {width}×{height}, past the limit of {limits.PIXELS:,} pixels. Resize it.")
        rate, stated = video.get(cv2.CAP_PROP_FPS), video.get(cv2.CAP_PROP_FRAME_COUNT)
        frames, last = 0, 0.0
        while video.grab():
            frames, last = frames + 1, max(last, video.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    if not frames or rate <= 0:
        raise InputError(f"{file} cannot be read as a video. It may be cut short: copy it again, or convert it to MP4.")
    if _ends_early(frames, last + 1 / rate, stated, stated / rate):
        raise InputError(f"{file} is cut short: it holds {frames:,} of its {stated:,.0f} frames. {_REPAIR}")
    return frames, last + 1 / rate


def read_frames(file: Path, length: tuple[int, float]) -> Iterator[tuple[Image, float]]:
    """Each frame, with the frame rate. `length` is what `check_video` gave."""
    with _opened(file, decode=True) as video:
        rate, frames, last = video.get(cv2.CAP_PROP_FPS), 0, 0.0
        while (frame := video.read()[1]) is not None:
            frames, last = frames + 1, max(last, video.get(cv2.CAP_PROP_POS_MSEC) / 1000)
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), rate
    if not frames:
        raise InputError(f"{file} cannot be read as a video, since its codec is not supported. Convert it to H.264.")
    if _ends_early(frames, last + 1 / rate, *length):
        raise InputError(f"{file} is corrupt: only {frames:,} of its {length[0]:,} frames can be read. {_REPAIR}")
