import io

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from detlab.data.curation.inspection import inspect
from detlab.data.curation.signatures import signature
from detlab.data.images import decode_image, read_image, to_rgb8
from detlab.errors import InputError

OBJECT = np.s_[40:44, 100:104]


def scene(bands=1):
    """Values from 0 to about 1: a noisy slope, with an object of 16 pixels in 60,000 that is brighter than the rest."""
    values = np.linspace(0, 0.5, 300) + np.random.default_rng(0).uniform(0, 0.1, (bands, 200, 300))
    values[(slice(None), *OBJECT)] = 1
    return np.moveaxis(values, 0, -1).squeeze()


def tiff(pixels, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, pixels, **options)
    return stream.getvalue()


def assert_shows_scene(image):
    assert image.shape == (200, 300, 3) and image.dtype == np.uint8
    assert image[OBJECT].min() > image[50:, 50:].max() + 50
    assert image[50:, 280:].mean() > image[50:, 50:70].mean() + 50


@pytest.mark.parametrize(
    ("kind", "low", "span"),
    [
        ("u2", 0, 1023),
        ("u2", 7700, 200),
        (">u2", 29_000, 900),
        ("i2", -1000, 1400),
        ("u4", 0, 2**20),
        ("f2", 0, 1),
        ("f4", 290, 8),
        ("f8", 0, 1e-6),
    ],
)
def test_any_depth_keeps_the_background_and_a_small_object(kind, low, span):
    assert_shows_scene(decode_image(tiff((low + span * scene()).astype(kind), compression="lzw")))


@pytest.mark.parametrize(
    ("kind", "no_data"), [("u2", 0), ("u2", 65_535), ("i2", -9999), ("f4", -3.4e38), ("f4", np.nan)]
)
def test_a_border_with_no_data_and_hot_pixels_do_not_flatten_the_scene(kind, no_data):
    pixels = (7700 + 200 * scene()).astype(kind)
    pixels[:, :40], pixels[3, 150], pixels[5, 160] = no_data, 30_000, 16_383
    assert_shows_scene(to_rgb8(pixels))


@pytest.mark.parametrize("kind", ["u1", "u2", "f4"])
@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "rgb", "extrasamples": ["unassalpha"]},
        {"photometric": "rgb", "extrasamples": ["unspecified"]},
        {"photometric": "minisblack", "planarconfig": "contig"},
        {"photometric": "minisblack", "planarconfig": "separate"},
    ],
)
def test_the_first_three_of_four_bands_are_read_in_their_order(kind, options):
    pixels = np.zeros((20, 30, 4), kind)
    pixels[:, :10, 0], pixels[:, 10:20, 1], pixels[:, 20:, 2], pixels[..., 3] = 255, 255, 255, 9
    content = tiff(np.moveaxis(pixels, -1, 0) if "separate" in options.values() else pixels, **options)
    np.testing.assert_array_equal(decode_image(content), pixels[..., :3])


def test_a_16_bit_colour_png_keeps_its_colours():
    pixels = np.array([[[900, 100, 100], [100, 100, 900]]], np.uint16)
    image = decode_image(cv2.imencode(".png", pixels[..., ::-1])[1].tobytes())
    assert image.tolist() == [[[255, 0, 0], [0, 0, 255]]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_pillow_turns_it(orientation):
    pixels = (np.random.default_rng(0).random((5, 7)) > 0.5).astype(np.uint8) * 255
    tag = [(274, "H", 1, orientation)]
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(tiff(pixels, extratags=tag))))
    np.testing.assert_array_equal(decode_image(tiff(pixels.astype("f4"), extratags=tag))[..., 0], upright)


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        ("JPEG", "RGB"),
        ("JPEG", "CMYK"),
        ("JPEG", "L"),
        ("PNG", "P"),
        ("PNG", "RGBA"),
        ("PNG", "1"),
        ("BMP", "RGB"),
        ("WEBP", "RGBA"),
        *(("TIFF", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1", "CMYK")),
        ("PNG", "I;16"),
    ],
)
def test_8_bit_images_and_those_that_fill_16_bits_are_exactly_what_opencv_gives(made, format, mode):
    picture, stream = made.picture(), io.BytesIO()
    deep = Image.fromarray(np.array(picture.convert("L"), np.uint16) * 257)
    (deep if mode == "I;16" else picture.convert(mode)).save(stream, format)
    expected = cv2.imdecode(np.frombuffer(stream.getvalue(), np.uint8), cv2.IMREAD_COLOR_RGB)
    np.testing.assert_array_equal(decode_image(stream.getvalue()), expected)


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (np.zeros((8, 8, 6), "u2"), {"photometric": "minisblack", "planarconfig": "contig"}, "has 6 bands"),
        (np.zeros((8, 8), "c8"), {}, "has samples of the type complex64"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name_with_its_cause(tmp_path, pixels, options, cause):
    (tmp_path / "a.tif").write_bytes(tiff(pixels, **options))
    with pytest.raises(InputError, match=rf"a\.tif {cause}"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("size", [(120, 80), (700, 520)])
def test_a_cut_jpeg_is_told_from_one_with_a_grey_border(made, tmp_path, size, capfd):
    picture, path = made.picture(size), tmp_path / "a.jpg"
    picture.paste((128, 128, 128), (0, size[1] // 2, *size))
    picture.save(path)
    assert not isinstance(signature(path), str) and capfd.readouterr().err == ""
    made.picture(size).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * 0.9)] + b"\xff\xd9")
    assert "cut short" in signature(path)


def test_images_that_are_scaled_or_lose_a_band_are_counted(made):
    root = made.write("yolo")
    for name, pixels in {"a": scene().astype("f4"), "b": (scene(4) * 255).astype("u1")}.items():
        (root / f"train/images/{name}.jpg").unlink()
        (root / f"train/images/{name}.tif").write_bytes(tiff(pixels))
    found = {finding.kind: finding.images for finding in inspect(root).findings}
    assert (found["scaled-pixels"], found["extra-band"]) == (["train/images/a.tif"], ["train/images/b.tif"])
