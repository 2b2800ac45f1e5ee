import json
import re
import shutil
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from detlab.cli.main import main
from detlab.data import limits
from detlab.data.curation.inspection import inspect
from detlab.data.formats import read_dataset, read_split
from detlab.data.formats.visdrone import CLASSES
from detlab.data.images import read_image
from detlab.data.record import ANY_CLASS, NO_CLASS
from detlab.errors import InputError

FORMATS = ("visdrone", "coco", "yolo")
LABELS = {"visdrone": "train/annotations/a.txt", "yolo": "train/labels/a.txt", "coco": "instances_train.json"}
LABELS |= {"voc": "train/xml/a.xml", "cvat": "annotations.xml", "labelme": "train/json/a.json"}


def read_clean(root):
    found = inspect(root)
    assert found.problems == []
    return found.dataset


def errors(root):
    return [problem for problem in inspect(root).problems if problem.broken]


def edit(path, change):
    path.write_text(change(path.read_text(encoding="utf-8")), encoding="utf-8", newline="")


def edit_json(root, change, pattern="instances_*.json"):
    for path in root.glob(pattern):
        document = json.loads(path.read_bytes())
        change(document)
        path.write_text(json.dumps(document, indent=1))


def test_inspect_gives_the_published_counts_and_names_the_faulty_boxes(samples, capsys):
    assert main(["inspect", str(samples / "visdrone"), "--json", "--quick"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["format"], found["classes"]) == ("visdrone", CLASSES)
    assert found["splits"] == {
        "train": {"images": 320, "boxes": 16_997, "ignored_regions": 389, "others": 77},
        "val": {"images": 100, "boxes": 7_485, "ignored_regions": 278, "others": 6},
    }
    empty, repeated = ([p for p in found["problems"] if word in p["message"]] for word in ("no area", "repeat"))
    assert (len(empty), len(repeated), len(found["problems"])) == (2, 2, 4)
    assert "9999985_00000_d_0000020" in empty[0]["file"] and "car" in empty[0]["message"]
    for problem in found["problems"]:
        lines = (samples / "visdrone" / problem["file"]).read_text().splitlines()
        row = lines[problem["line"] - 1].split(",")
        earlier = [line.split(",")[:6] for line in lines[: problem["line"] - 1]]
        assert "0" in row[2:4] if problem in empty else row[:6] in earlier

    assert main(["inspect", str(samples / "coco"), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["format"], len(found["classes"]), found["problems"]) == ("coco", 80, [])
    assert found["splits"] == {
        "train": {"images": 64, "boxes": 658, "ignored_regions": 13, "others": 0},
        "val": {"images": 64, "boxes": 583, "ignored_regions": 12, "others": 0},
    }


def test_real_boxes_are_the_same_in_all_three_formats(samples, tmp_path):
    source = samples / "visdrone/VisDrone2019-DET-val"
    document = {"images": [], "annotations": [], "categories": [{"id": i, "name": n} for i, n in enumerate(CLASSES)]}
    for format in FORMATS:
        (tmp_path / format).mkdir()
        (tmp_path / format / "images").symlink_to(source / "images")
    (tmp_path / "visdrone/annotations").mkdir()
    (tmp_path / "yolo/labels").mkdir()
    for path in (source / "annotations").iterdir():
        with Image.open(source / "images" / f"{path.stem}.jpg") as image:
            size = np.array(image.size)
        rows = np.loadtxt(path, delimiter=",", usecols=range(8), ndmin=2, dtype=int)
        rows = rows[rows[:, 4] == 1]
        np.savetxt(tmp_path / "visdrone/annotations" / path.name, rows, "%d", ",")
        fractions = np.column_stack([rows[:, 5] - 1, (rows[:, :2] + rows[:, 2:4] / 2) / size, rows[:, 2:4] / size])
        np.savetxt(tmp_path / "yolo/labels" / path.name, fractions, "%.6f")
        document["images"].append({"id": path.stem, "file_name": f"{path.stem}.jpg"})
        document["annotations"] += [
            {"image_id": path.stem, "category_id": r[5] - 1, "bbox": r[:4]} for r in rows.tolist()
        ]
    (tmp_path / "coco/labels.json").write_text(json.dumps(document))
    (tmp_path / "yolo/classes.txt").write_text("\n".join(CLASSES))

    first, *others = datasets = [read_dataset(tmp_path / format).dataset for format in FORMATS]
    assert tuple(dataset.format for dataset in datasets) == FORMATS
    assert len(first.splits["train"].boxes) == 7_485
    for other in others:
        assert other.classes == first.classes
        for column in ("files", "ids", "sizes", "starts", "boxes", "labels", "ignored", "areas"):
            np.testing.assert_array_equal(
                getattr(other.splits["train"], column), getattr(first.splits["train"], column)
            )


@pytest.mark.parametrize("format", FORMATS)
def test_a_clean_dataset_is_read_with_its_background_image(made, format):
    dataset = read_clean(made.write(format))
    assert (dataset.format, dataset.classes, made.plain(dataset)) == (format, CLASSES, made.truth)


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "no final newline": str.rstrip,
}
ROWS_AS = {
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "tabs": lambda text: text.replace(",", "\t").replace(" ", "\t"),
    "semicolons": lambda text: re.sub("[, ]", ";", text) + ";;;;\n",
    "semicolons and decimal commas": lambda text: "sep=;\n" + re.sub("[, ]", ";", text).replace(".", ","),
    "quoted cells": lambda text: re.sub(r"[\d.]+", r'"\g<0>"', text),
    "a trailing semicolon": lambda text: text.replace("\n", ";\n"),
    "integers with a point": lambda text: re.sub(r"(?<![.\d])(\d+)(?![.\d])", r"\1.0", text),
}


@pytest.mark.parametrize(
    ("format", "form"),
    [(format, form) for format in FORMATS for form in SAVED_AS | ({} if format == "coco" else ROWS_AS)],
)
def test_labels_read_the_same_however_they_were_saved(made, format, form):
    root = made.write(format)
    edit(root / LABELS[format], (SAVED_AS | ROWS_AS)[form])
    if format == "yolo" and form in SAVED_AS:
        edit(root / "data.yaml", SAVED_AS[form])
    assert made.plain(read_clean(root)) == made.truth


def turned(picture, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


PICTURES = {
    "a.JPG": Image.Image.save,
    "a.jpeg": lambda picture, path: picture.convert("L").save(path),
    "a.png": lambda picture, path: picture.convert("RGBA").save(path),
    "a.PNG": lambda picture, path: Image.fromarray(np.array(picture.convert("L"), np.uint16) * 257).save(path),
    "a.JPEG": turned,
    "a.Png": turned,
    "a.webp": turned,
    "a.tif": turned,
    "a.avif": turned,
    "a.jfif": lambda picture, path: picture.save(path, "JPEG"),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", PICTURES)
def test_any_kind_of_image_gives_the_same_boxes_and_upright_pixels(made, format, name):
    root, picture = made.write(format), made.picture()
    (root / "train/images/a.jpg").unlink()
    PICTURES[name](picture, root / "train/images" / name)
    if format == "coco":
        edit(root / LABELS["coco"], lambda text: text.replace("a.jpg", name))
    dataset = read_clean(root)
    assert made.plain(dataset) == made.truth
    assert dataset.splits["train"].sizes[0].tolist() == [120, 80]
    seen = Image.fromarray(read_image(root / dataset.splits["train"].files[0])).convert("L")
    assert np.abs(np.array(seen, float) - np.array(picture.convert("L"))).mean() < 4


@pytest.mark.parametrize("format", FORMATS)
def test_odd_names_are_read_and_litter_is_not(made, format):
    truth, name = made.truth, "vue aérienne v1.2"
    truth["train"][name] = truth["train"].pop("a")
    root = made.write(format, truth)
    decomposed = unicodedata.normalize("NFD", name)
    (root / f"train/images/{name}.jpg").rename(root / f"train/images/{decomposed}.jpg")
    shutil.copytree(root / "train", root / "__MACOSX/train")
    for litter in ("train/images/._b.jpg", "train/images/Thumbs.db", "._instances_val.json", "val/.DS_Store"):
        (root / litter).write_bytes(b"\0\5\x16\7\xff")
    (root / LABELS[format]).with_name("._b.txt").write_bytes(b"\0\5\x16\7\xff")
    (root / "train/loop").symlink_to(root)
    truth["train"][decomposed] = truth["train"].pop(name)
    assert made.plain(read_clean(root)) == truth


@pytest.mark.parametrize(
    "renumber", [lambda n: n - 1, lambda n: n * 7, float, str], ids=["zero", "gaps", "float", "text"]
)
def test_coco_with_other_ids_and_only_the_needed_keys(made, renumber):
    def change(document):
        for image in document["images"]:
            image.update(id=f"shot-{image['id']}", width=120.0)
        for box in document["annotations"]:
            box.update(image_id=f"shot-{box['image_id']}", category_id=renumber(box["category_id"]))
            del box["area"], box["iscrowd"]
        document["categories"] = [c | {"id": renumber(c["id"])} for c in reversed(document["categories"])]

    root = made.write("coco")
    edit_json(root, change)
    dataset = read_clean(root)
    assert (made.plain(dataset), dataset.classes) == (made.truth, CLASSES)
    assert dataset.class_ids == [int(renumber(n)) for n in range(1, 11)]
    assert dataset.splits["val"].ids == ["shot-0"]
    assert dataset.splits["val"].areas.tolist() == [11 * 13, 3 * 4]


@pytest.mark.parametrize("spell", [int, float, bool, str])
def test_coco_crowds_are_ignored_rows_of_their_class(made, spell):
    def change(document):
        for index, box in enumerate(document["annotations"]):
            box.update(iscrowd=spell(index), image_id=float(box["image_id"]))

    root = made.write("coco")
    edit_json(root, change, "instances_val.json")
    val = read_split(root / "instances_val.json")[0].splits["val"]
    assert (val.ignored.tolist(), val.labels.tolist()) == ([False, True], [3, 4])


def test_yolo_polygons_are_taken_as_their_boxes_and_keypoints_are_not(made):
    root = made.write("yolo")
    (root / LABELS["yolo"]).write_text("3 0.25 0.5 0.75 0.25 0.5 1\n")
    assert made.plain(read_clean(root))["train"]["a"] == [(30, 20, 60, 60, 3)]
    edit(root / "data.yaml", lambda text: text + "kpt_shape: [1, 2]\n")
    assert made.plain(read_dataset(root).dataset)["train"]["a"] == [(-15, 30, 90, 20, 3)]


def test_visdrone_rows_that_do_not_count_are_kept_as_ignored(made):
    root = made.write("visdrone")
    (root / "val/annotations/d.txt").write_text("1,1,9,9,0,0,0,0\n1,1,9,9,0,11,0,0\n1,1,9,9,0,4,0,0\n1,1,9,9,1,4,0,0")
    val = read_split(root / "val")[0].splits["val"]
    assert val.labels.tolist() == [ANY_CLASS, NO_CLASS, NO_CLASS, 3]
    assert val.ignored.tolist() == [True, True, True, False]


def export(made, layout):
    """The sample as each tool lays it out."""
    root = made.folder
    tool, format = layout.split()
    for split, images in made.truth.items():
        word = {"roboflow": {"val": "valid"}, "cvat": {"train": "Train", "val": "Validation"}}.get(tool, {})
        word = word.get(split, split)
        pictures, labels = {
            "roboflow coco": (word, f"{word}/_annotations.coco.json"),
            "roboflow yolo": (f"{word}/images", f"{word}/labels"),
            "cvat coco": (f"images/{word}", f"annotations/instances_{word}.json"),
            "cvat yolo": (f"images/{word}", f"labels/{word}"),
            "cvat darknet": (f"obj_{word}_data", f"obj_{word}_data"),
            "ultralytics yolo": (f"images/{word}", f"labels/{word}"),
            "studio coco": ("images", "result.json"),
            "studio yolo": ("images", "labels"),
        }[layout]
        if tool == "studio" and split == "val":
            continue
        for name, rows in images.items():
            made.image(root / pictures / f"{name}.jpg")
            if format != "coco":
                made.text(root / labels / f"{name}.txt", made.yolo_text(rows))
        if format == "coco":
            document = made.coco_json(images)
            if tool == "roboflow":
                real = [category | {"supercategory": "car"} for category in document["categories"]]
                document["categories"] = [{"id": 0, "name": "car", "supercategory": "none"}, *real]
            for image in document["images"] if tool == "studio" else ():
                image.update(file_name=f"..\\..\\media\\upload\\1\\{image['file_name']}", width=None, height=None)
            made.text(root / labels, json.dumps(document))
        elif tool == "cvat":
            made.text(root / f"{word}.txt", "".join(f"data/{pictures}/{name}.jpg\n" for name in images))
    numbered = "names:\n" + "".join(f"  {index}: {name}\n" for index, name in enumerate(CLASSES))
    extras = {
        "roboflow yolo": {
            "data.yaml": f"train: ../train/images\nval: ../valid/images\nnc: 10\nnames: {CLASSES}\n",
            "README.roboflow.txt": "Exported.",
        },
        "cvat coco": {"annotations/README.txt": "Exported."},
        "cvat yolo": {"data.yaml": f"Train: Train.txt\nValidation: Validation.txt\npath: .\n{numbered}"},
        "cvat darknet": {"obj.names": "\n".join(CLASSES), "obj.data": "classes = 10"},
        "ultralytics yolo": {"set.yml": f"path: /gone/set\ntrain: [images/train]\nval: images/val\ntest:\n{numbered}"},
        "studio yolo": {"classes.txt": "\n".join(CLASSES), "notes.json": '{"categories": []}'},
    }
    for file, text in extras.get(layout, {}).items():
        made.text(root / file, text)
    return root


@pytest.mark.parametrize(
    "layout",
    [f"{tool} {format}" for tool in ("roboflow", "cvat", "studio") for format in ("coco", "yolo")]
    + ["cvat darknet", "ultralytics yolo"],
)
def test_the_layouts_that_tools_export(made, layout):
    dataset = read_clean(export(made, layout))
    assert dataset.classes == CLASSES
    assert made.plain(dataset) == ({"train": made.truth["train"]} if "studio" in layout else made.truth)


def test_coco_splits_that_reuse_a_name_never_borrow_each_others_image(made):
    root = made.write("coco", {"train": {"a": []}, "val": {"a": []}})
    assert [split.files for split in read_clean(root).splits.values()] == [["train/images/a.jpg"], ["val/images/a.jpg"]]
    (root / "val/images/a.jpg").rename(root / "val/images/other.jpg")
    assert ["a.jpg is not in the folder" in problem.message for problem in errors(root)] == [True]


def test_a_description_may_point_outside_its_folder(made):
    root = made.write("yolo")
    (root / "val").rename(made.folder / "val")
    edit(root / "data.yaml", lambda text: text.replace("val: val", "val: ../val"))
    for path in (root, root / "data.yaml", made.folder):
        assert made.plain(read_clean(path)) == made.truth


@pytest.mark.parametrize(
    ("format", "row", "cause"),
    [
        ("visdrone", "1,2,3", "has 3 values"),
        ("visdrone", "1,2,,4,1,4,0,0", "has 7 values"),
        ("visdrone", "1,2,3,4,1,12,0,0", "unknown category 12"),
        ("visdrone", "1,2,3,4,1,2.5,0,0", "unknown category 2.5"),
        ("visdrone", "1,2,3,4,0.9,2,-1,-1", "detector's results"),
        ("visdrone", "1,nan,3,4,1,4,0,0", "NaN"),
        ("visdrone", "left,top,width", "not a row of numbers"),
        ("yolo", "1 0.5 0.5", "has 3 values"),
        ("yolo", "1 0.5 0.5 0.1 0.1 0.9", "has 6 values"),
        ("yolo", "10 0.5 0.5 0.1 0.1", "unknown class 10"),
        ("yolo", "-1 0.5 0.5 0.1 0.1", "unknown class -1"),
        ("yolo", "1 60 40 12 8", "pixel coordinates"),
        ("yolo", "1 0,5 0,5 0,1 0,1", "decimals with a point"),
        ("yolo", "1 0,1 0,2 0,1 0,2", "decimals with a point"),
        ("yolo", "1 0.5 inf 0.1 0.1", "infinite"),
    ],
)
def test_a_broken_row_is_named_by_file_line_and_cause(made, format, row, cause):
    root = made.write(format)
    edit(root / LABELS[format], lambda text: f"{text}\n{row}\n")
    (problem,) = errors(root)
    assert (problem.file, problem.line) == (LABELS[format], 4)
    assert cause in problem.message


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, "length 4"),
        ("annotations", {"bbox": [1, 2, 3, float("nan")]}, "NaN"),
        ("annotations", {"category_id": 77}, "unknown category 77"),
        ("annotations", {"image_id": 77}, "no image has the id 77"),
        ("images", {"file_name": "gone.jpg"}, "gone.jpg is not in the folder"),
        ("images", {"width": 240}, "is 120×80, but is labelled as 240×80"),
        ("images", {"width": 80, "height": 120}, "EXIF"),
        ("images", {"id": 0}, "used twice"),
    ],
)
def test_a_broken_coco_item_is_named_by_file_line_and_cause(made, key, change, cause):
    root = made.write("coco")
    edit_json(root, lambda d: d[key].__setitem__(1, {"here": 1} | d[key][1] | change), LABELS["coco"])
    (problem,) = errors(root)
    assert problem.file == LABELS["coco"] and f"{key}[1]" in problem.message and cause in problem.message
    assert '"here"' in (root / problem.file).read_text().split("\n")[problem.line]


@pytest.mark.parametrize("format", LABELS)
def test_missing_and_damaged_images_are_all_listed_at_once(made, format):
    root = made.write(format)
    (root / "train/images/a.jpg").unlink()
    (root / "train/images/b.jpg").write_bytes(b"<html>")
    whole = (root / "train/images/c.jpg").read_bytes()
    (root / "train/images/c.jpg").write_bytes(whole[:-400])
    assert {problem.file for problem in errors(root)} == {LABELS[format], "train/images/b.jpg", "train/images/c.jpg"}


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_off_coco_file_does_not_make_its_split_vanish(made, kept):
    root = made.write("coco")
    edit(root / "instances_val.json", lambda text: text[: int(len(text) * kept)])
    assert [problem.file for problem in errors(root)] == ["instances_val.json"]


def test_faulty_boxes_with_no_class_names_or_image_sizes_are_not_misreported(made):
    root = made.write("yolo", {"train": {"a": [(1, 1, 0, 0, 3)]}})
    (root / "data.yaml").unlink()
    assert ["no names" in problem.message for problem in inspect(root).problems] == [True]
    root = made.write("coco")
    edit_json(root, lambda document: document["images"][0].update(width=None, height=None))
    assert list(read_clean(root / "instances_val.json").splits) == ["val"]


def test_what_is_not_read_is_remarked_on(made):
    root = made.write("yolo")
    made.image(root / "spare/x.jpg")
    (root / "train/labels/b.txt").unlink()
    reading = read_dataset(root)
    assert made.plain(reading.dataset) == made.truth
    assert [(p.file, p.broken) for p in reading.problems] == [("train/images/b.jpg", False), ("spare", False)]


def test_the_limits_are_refused_without_reading_the_data(made):
    root = made.write("visdrone")
    header = b"IHDR" + struct.pack(">IIBBBBB", 13_000, 13_000, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\1IDAT"
    (root / "train/images/huge.png").write_bytes(png)
    (root / "train/annotations/b.txt").write_text("1,1,2,2,1,1,0,0\n" * (limits.BOXES + 1))
    with (root / "train/annotations/c.txt").open("wb") as stream:
        stream.truncate(limits.LABEL_BYTES + 1)
    found = {problem.file: problem.message for problem in read_dataset(root).problems}
    assert set(found) == {"train/images/huge.png", "train/annotations/b.txt", "train/annotations/c.txt"}
    assert all("limit" in message for message in found.values())


def test_ground_truth_is_refused_when_it_is_broken(made):
    root = made.write("visdrone")
    (root / "val/annotations/d.txt").write_text("1,2\n")
    with pytest.raises(InputError, match=r"val/annotations/d\.txt:1: "):
        read_split(root / "val")
    with pytest.raises(InputError, match="no labels in a known layout"):
        read_dataset(root / "val/images")


@pytest.mark.parametrize("format", LABELS)
def test_one_split_is_read_whatever_is_wrong_with_another(made, format):
    root = made.write(format)
    (root / "train/images/a.jpg").write_bytes(b"")
    dataset, images = read_split(root)
    assert (made.named(dataset), images) == ({"val": made.truth["val"]}, root)
    with pytest.raises(InputError, match=r"train/images/a\.jpg: cannot be read"):
        read_split(root, "train")
    with pytest.raises(InputError, match="no split 'test'"):
        read_split(root, "test")


WORDS = [b"nan", b"1e999", b"-1", b"null", b"[]", b"{}", b'"', b",", b"\n", b": ", b"9" * 30, b"\\u0000", b"&a", b"*a"]


@pytest.mark.parametrize(
    ("format", "file"),
    [*LABELS.items(), ("yolo", "data.yaml"), ("visdrone", "train/images/a.jpg")],
)
def test_any_bytes_give_a_record_or_a_located_message(made, format, file):
    root = made.write(format)
    clean = (root / file).read_bytes()
    cuts = st.tuples(
        st.integers(0, min(len(clean), 900)), st.integers(0, 8), st.sampled_from(WORDS) | st.binary(max_size=4)
    )

    def spliced(changes):
        content = clean
        for start, length, put in changes:
            content = content[:start] + put + content[start + length :]
        return content

    @settings(max_examples=120 if format in FORMATS else 60, suppress_health_check=list(HealthCheck))
    @given(st.binary(max_size=200) | st.lists(cuts, min_size=1, max_size=3).map(spliced))
    def check(content):
        (root / file).write_bytes(content)
        found = inspect(root)
        dataset, problems = found.dataset, found.problems
        assert all((root / problem.file).exists() and problem.message for problem in problems)
        for split in () if any(problem.broken for problem in problems) else dataset.splits.values():
            assert np.isfinite(split.boxes).all() and split.starts[-1] == len(split.labels)
            assert (split.labels < len(dataset.classes)).all() and (split.labels[~split.ignored] >= 0).all()

    check()
