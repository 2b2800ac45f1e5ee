"""The one way that an image file becomes a network's input."""

import io
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.AvifImagePlugin import AvifImageFile
from PIL.JpegImagePlugin import JpegImageFile

from detlab.data.image_header import ImageError, ImageHeader, read_header
from detlab.errors import InputError

Image = NDArray[np.uint8]
"""(height, width, 3), RGB."""
GREY = 114
"""What fills the part of an input that the image does not cover."""
PIXEL_RULE = (
    "8-bit samples are used as they are. One band is repeated three times, and a band after the third is left out. "
    "Deeper samples are scaled to 0-255, for each image from its own values and for all bands together: take the 0.1 "
    "and 99.9 percentiles of the values strictly between the minimum and the maximum, widen that range by its own "
    "width on each side but not past the minimum and maximum, map it linearly to 0-255, round and clip. NaN becomes "
    "0. Where that range is over half of the 16-bit scale, unsigned 16-bit samples keep their top 8 bits instead. "
    "`detlab.data.images.to_rgb8` does all this."
)
"""For people who feed a model without detlab. The rule depends on the image alone, so no model stores a part of it."""
DAMAGED = "is cut short or damaged, and cannot be read as an image. Replace or remove it."
_MISSING = 128
"""The grey with which libjpeg fills the blocks that a file has no data for."""


def read_image(path: Path) -> Image:
    """The image at `path`: upright by its EXIF tag, with three channels of 8 bits (see `PIXEL_RULE`).

    An image past the size limit is refused before it is decoded.

        >>> read_image(Path("thermal-16-bit.png")).shape
        (512, 640, 3)
    """
    try:
        with path.open("rb") as stream:
            header = read_header(stream)
        return decode_pixels(path.read_bytes(), header)
    except OSError as error:
        raise InputError(f"{path} cannot be read as an image: {error.strerror}.") from None
    except ImageError as error:
        raise InputError(f"{path} {error}") from None


def decode_image(content: bytes, name: str = "the image") -> Image:
    """`read_image` for a file's bytes. `name` stands for the file in a message."""
    try:
        return decode_pixels(content, read_header(io.BytesIO(content)))
    except ImageError as error:
        raise InputError(f"{name} {error}") from None


def _is_ordinary(header: ImageHeader) -> bool:
    """Whether OpenCV reads the image rightly by itself."""
    return not (header.is_deep or header.extra_bands or header.is_multiband or header.codec == "AVIF")


def decode_pixels(content: bytes, header: ImageHeader, mode: int = cv2.IMREAD_COLOR_RGB) -> Image:
    """Raises `ImageError`. `mode` is OpenCV's, and applies to ordinary images only."""
    if _is_ordinary(header):
        return _opencv_pixels(content, mode)
    if header.codec == "PNG":
        return to_rgb8(_opencv_pixels(content, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)[..., ::-1])
    try:
        pixels = _tiff_pixels(content) if header.codec == "TIFF" else _avif_pixels(content)
    except ImportError:
        raise
    except Exception:  # Each codec has errors of its own.
        raise ImageError(DAMAGED) from None
    if not header.is_deep and header.extra_bands and not header.is_multiband and _is_mask(pixels[..., -1]):
        return _opencv_pixels(content, cv2.IMREAD_COLOR_RGB)
    return to_rgb8(_turn_upright(pixels, header.orientation))


def _avif_pixels(content: bytes) -> Image:
    """OpenCV does not turn such a file upright, and swaps its colours where it has 10 bits."""
    return np.array(AvifImageFile(io.BytesIO(content)).convert("RGB"))


def _is_mask(band: NDArray) -> bool:
    """OpenCV darkens an image by its fourth band. That is right for a mask, and wrong for infrared."""
    return bool(np.isin(band, (0, 255)).all())


def _opencv_pixels(content: bytes, mode: int) -> Image:
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), mode)
    except cv2.error:
        image = None
    if image is None:
        raise ImageError(DAMAGED)
    return image


def _tiff_pixels(content: bytes) -> NDArray:
    """OpenCV mixes up or drops the bands of such files."""
    from tifffile import PHOTOMETRIC, TiffFile

    with TiffFile(io.BytesIO(content)) as tiff:
        page = tiff.pages.first
        planes = page.asarray(squeeze=False)[:, 0]  # (separate bands, height, width, interleaved bands)
    pixels = np.concatenate(planes, axis=2)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return -pixels if pixels.dtype.kind == "f" else ~pixels
    return pixels


def _turn_upright(pixels: NDArray, orientation: int) -> NDArray:
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def is_cut_jpeg(content: bytes, image: Image) -> bool:
    """Whether a JPEG's data stops before its last block, although its end marker is there. `image` is its pixels.

    libjpeg only prints a warning then. Bytes put before the end marker change the pixels of no other file.
    """
    if not any((image[row, column] == _MISSING).all() for row in (0, -1) for column in (0, -1)):
        return False
    data, marker, rest = content.rpartition(b"\xff\xd9")
    try:
        return bool(marker) and _small_grey(data + bytes(4096) + marker + rest) != _small_grey(content)
    except OSError:  # A fault that OpenCV reads past is not this one.
        return False


def _small_grey(jpeg: bytes) -> bytes:
    """By Pillow, since OpenCV would print a warning about the added bytes."""
    opened = JpegImageFile(io.BytesIO(jpeg))
    opened.draft("L", (1, 1))
    return opened.tobytes()


def to_rgb8(pixels: NDArray) -> Image:
    """Apply `PIXEL_RULE` to an array of (height, width) or (height, width, 1 to 4 bands), of integers or floats.

    >>> to_rgb8(np.array([[7700, 7900]], np.uint16))[..., 0]
    array([[  0, 255]], dtype=uint8)
    """
    bands = pixels[..., None] if pixels.ndim == 2 else pixels
    if bands.ndim != 3 or not 1 <= bands.shape[2] <= 4 or not bands.size or bands.dtype.kind not in "buif":
        raise InputError(
            f"an image must be numbers of the shape (height, width) or (height, width, 1 to 4 bands), not "
            f"{pixels.dtype} of the shape {pixels.shape}."
        )
    bands = bands[..., : 3 if bands.shape[2] >= 3 else 1]
    bands = bands if bands.dtype == np.uint8 else _scale_to_8_bits(bands)
    return np.ascontiguousarray(bands) if bands.shape[2] == 3 else bands.repeat(3, axis=2)


def _scale_to_8_bits(samples: NDArray) -> NDArray[np.uint8]:
    low, high = _useful_range(samples[np.isfinite(samples)] if samples.dtype.kind == "f" else samples.ravel())
    if samples.dtype.str[1:] == "u2" and high - low > 2**15:
        return (samples >> 8).astype(np.uint8)
    scaled = np.empty(samples.shape, np.uint8)
    for start in range(0, len(samples), 256):  # In strips, since a whole image in float64 is large.
        strip = samples[start : start + 256].astype(np.float64).clip(low, high)
        scaled[start : start + 256] = np.nan_to_num((strip - low) * (255 / (high - low or 1))).round()
    return scaled


def _useful_range(values: NDArray) -> tuple[float, float]:
    """The scene's range, without dead pixels, hot pixels or a "no data" border, and with room for small objects."""
    if not values.size:
        return 0, 0
    least, most = values.min(), values.max()
    # Dead, saturated and missing pixels all have one of the two extreme values.
    inner = values[(values > least) & (values < most)]
    least, most = float(least), float(most)
    if not inner.size:
        return least, most
    low, high = map(float, np.percentile(inner, (0.1, 99.9), method="nearest", overwrite_input=True))
    margin = high - low or float(inner.max()) - float(inner.min()) or min(low - least, most - high)
    return max(least, low - margin), min(most, high + margin)


def fitted_size(size: tuple[int, int], frame: tuple[int, int]) -> tuple[int, int]:
    """The (width, height) at which an image of `size` just fits `frame`, keeping its shape."""
    zoom = min(frame[0] / size[0], frame[1] / size[1])
    return max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom))


def resize_to_fit(image: Image, frame: tuple[int, int]) -> Image:
    """Bilinear, as Ultralytics' runtimes resize, so that an export sees what the model was trained on."""
    return cv2.resize(image, fitted_size((image.shape[1], image.shape[0]), frame), interpolation=cv2.INTER_LINEAR)


def _margins(fitted: tuple[int, int], frame: tuple[int, int]) -> tuple[int, int]:
    return (frame[0] - fitted[0]) // 2, (frame[1] - fitted[1]) // 2


def letterbox(image: Image, frame: tuple[int, int]) -> Image:
    """Centre a fitted image in a grey frame of (width, height)."""
    height, width = image.shape[:2]
    left, top = _margins((width, height), frame)
    right, bottom = frame[0] - width - left, frame[1] - height - top
    return cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(GREY,) * 3)


def undo_letterbox(found: NDArray[np.float32], size: tuple[int, int], frame: tuple[int, int]) -> NDArray[np.float32]:
    """Move rows that start x1, y1, x2, y2 from the frame back onto the original image of `size`."""
    fitted = fitted_size(size, frame)
    corners = (found[:, :4] - np.tile(_margins(fitted, frame), 2)) * np.tile(np.divide(size, fitted), 2)
    return np.hstack([corners.clip(0, np.tile(size, 2)), found[:, 4:]], dtype=np.float32)
