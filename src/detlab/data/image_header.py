"""What an image file's header says, without decoding its pixels."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

from PIL import AvifImagePlugin, BmpImagePlugin, ExifTags, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from detlab.data import limits

warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")  # About faulty EXIF fields that detlab does not use.

# Not `Image.open`, which Ultralytics replaces by a function that looks for more codecs when a file is damaged.
_CODECS: dict[tuple[int, bytes], Callable[[BinaryIO], Image.Image]] = {
    (0, b"\xff\xd8\xff"): JpegImagePlugin.JpegImageFile,
    (0, b"\x89PNG"): PngImagePlugin.PngImageFile,
    (0, b"BM"): BmpImagePlugin.BmpImageFile,
    (8, b"WEBP"): WebPImagePlugin.WebPImageFile,
    (4, b"ftyp"): AvifImagePlugin.AvifImageFile,
}
"""By the bytes that mark each, after their offset."""
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH = 24
"""The byte of a PNG file that holds its bits per sample."""
UNREADABLE = "cannot be read as an image. Replace or remove it."


class ImageError(Exception):
    """Why an image cannot be used, as a sentence that follows the file's name."""


@dataclass(frozen=True, slots=True)
class ImageHeader:
    codec: str
    """Such as `JPEG` or `TIFF`."""
    size: tuple[int, int]
    """Width and height, upright."""
    orientation: int = 1
    """The EXIF tag."""
    is_deep: bool = False
    """Whether a sample has more than 8 bits."""
    extra_bands: int = 0
    """Of a TIFF: those after its one grey band or its three colour bands."""
    is_multiband: bool = False
    """Whether it is a TIFF of three or four bands that are not marked as colours."""
    quality: int = 0
    """Of a JPEG: a hash of its quantization tables and its colour subsampling."""


def read_header(stream: BinaryIO) -> ImageHeader:
    """The header of the image in `stream`. Raises `ImageError` for an image that is damaged or past the limit.

    >>> with open("street.jpg", "rb") as stream:
    ...     read_header(stream).size
    (1920, 1080)
    """
    start = stream.read(_PNG_DEPTH + 1)
    stream.seek(0)
    try:
        header = _tiff_header(stream) if start.startswith(_TIFF_STARTS) else _pillow_header(stream, start)
    except (ImageError, ImportError):
        raise
    except Exception:  # The parsers raise many kinds of error on damaged bytes.
        raise ImageError(UNREADABLE) from None
    if header.size[0] * header.size[1] > limits.PIXELS:
        raise ImageError(f"has more than {limits.PIXELS:,} pixels, the limit. Cut it into tiles.")
    return header


def _upright(width: int, height: int, orientation: int) -> tuple[int, int]:
    return (height, width) if orientation in (5, 6, 7, 8) else (width, height)


def _pillow_header(stream: BinaryIO, start: bytes) -> ImageHeader:
    opened = next(codec for (offset, mark), codec in _CODECS.items() if start.startswith(mark, offset))(stream)
    orientation = 1
    # Image.getexif would decode a whole PNG, and would follow XMP, which OpenCV does not.
    if tags := opened.info.get("exif"):
        exif = Image.Exif()
        exif.load(tags)
        orientation = exif.get(ExifTags.Base.Orientation, 1)
    return ImageHeader(
        str(opened.format),
        _upright(*opened.size, orientation),
        orientation,
        is_deep=opened.format == "PNG" and start[_PNG_DEPTH] > 8,
        quality=hash((*map(tuple, getattr(opened, "quantization", {}).values()), *getattr(opened, "layer", ()))),
    )


def _tiff_header(stream: BinaryIO) -> ImageHeader:
    """Pillow cannot open most TIFF files that have floats or several bands."""
    from tifffile import PHOTOMETRIC, TiffFile

    with TiffFile(stream) as tiff:
        page = tiff.pages.first
        bands, orientation = page.samplesperpixel, int(page.tags.valueof("Orientation", 1))
    if page.dtype is None or page.dtype.kind not in "buif":
        raise ImageError(f"has samples of the type {page.dtype}, which cannot be read. Save it as integers or floats.")
    is_cmyk = page.photometric == PHOTOMETRIC.SEPARATED
    if bands > 4 + is_cmyk:
        raise ImageError(f"has {bands} bands, and a model sees three. Save the one or three bands that it should see.")
    is_deep = page.dtype.itemsize > 1
    if is_deep and page.photometric not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        raise ImageError(f"has {page.dtype} samples that are neither grey nor RGB. Save it as one of those.")
    return ImageHeader(
        "TIFF",
        _upright(page.imagewidth, page.imagelength, orientation),
        orientation,
        is_deep,
        extra_bands=int(bands in (2, 4) and not is_cmyk),
        is_multiband=bands > 2 and page.photometric == PHOTOMETRIC.MINISBLACK,
    )
