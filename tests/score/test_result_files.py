import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detlab.data.result_files import read_results, visdrone_text, writing_coco
from detlab.errors import InputError
from detlab.score.matching import take

IDS = [7, 3]
CLEAN = "1,2,30,40,0.9,3,-1,-1\n5.5,6,7,8,0.25,7,-1,-1\n"
ROWS = [[0, 0], [[1, 2, 30, 40], [5.5, 6, 7, 8]], [0.9, 0.25], [1, 0]]
ENTRY = {"image_id": 1, "category_id": 3, "bbox": [1, 2, 30, 40], "score": 0.9}


@pytest.fixture(scope="module")
def split(truth_of):
    return truth_of([], [])


def columns(detections):
    return [column.tolist() for column in vars(detections).values()]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\n\n  \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",3,", ",3.0,"),
        CLEAN.replace(",-1,-1", ""),
        CLEAN.replace(",-1,-1", "", 1),
        CLEAN.strip(),
    ],
)
def test_a_text_file_as_people_save_it_reads_the_same(text, split, tmp_path):
    (tmp_path / "000.TXT").write_bytes(text.encode())
    (tmp_path / "._000.txt").write_bytes(b"\xff")
    found, missing = read_results(tmp_path, split, IDS)
    assert (columns(found), missing) == (ROWS, ["001"])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,2,3,4,0.5", "not a detection"),
        ("1,2,3,4,,3,-1,-1", "not a detection"),
        ("1,2,,4,,3,7,7", "not a detection"),
        ("1;2;3;4;0,5;3;-1;-1", "not a detection"),
        ("1 2 3 4 0,5 3 -1", "not a detection"),
        ("left,top,width,height,score,category", "not a detection"),
        ("1,2,3,4,nan,3,-1,-1", "finite"),
        ("1,2,-3,4,0.5,3,-1,-1", "negative"),
        ("1,2,3,4,0.5,0,-1,-1", "no such category"),
        ("1,2,3,4,0.5,3.5,-1,-1", "no such category"),
    ],
)
def test_a_bad_row_is_refused_with_its_file_and_line(row, cause, split, tmp_path):
    (tmp_path / "000.txt").write_text(f"{CLEAN}\n{row}\n")
    with pytest.raises(InputError, match=rf"000\.txt:4: .*{cause}"):
        read_results(tmp_path, split, IDS)


def test_an_empty_file_has_no_detections_and_a_stray_one_is_refused(split, tmp_path):
    with pytest.raises(InputError, match=r"no \.txt files"):
        read_results(tmp_path, split, IDS)
    (tmp_path / "000.txt").touch()
    assert len(read_results(tmp_path, split, IDS).detections.scores) == 0
    (tmp_path / "999.txt").touch()
    with pytest.raises(InputError, match=r"999\.txt: the ground truth has no such image"):
        read_results(tmp_path, split, IDS)


@pytest.mark.parametrize("change", [{}, {"image_id": "0001"}, {"image_id": 1.0}, {"category_id": 3.0}, {"area": 5}])
def test_json_as_tools_write_it_reads_the_same(change, split, tmp_path):
    (tmp_path / "found.json").write_text(json.dumps([ENTRY | change]), "utf-8-sig")
    assert columns(read_results(tmp_path / "found.json", split, IDS).detections) == [column[:1] for column in ROWS]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"image_id": 5}, "no image 5"), ({"category_id": 1}, "no such category"), ({"bbox": [1, 2]}, "length 4")],
)
def test_a_bad_json_entry_is_refused_with_its_place(change, cause, split, tmp_path):
    (tmp_path / "found.json").write_text(json.dumps([ENTRY, ENTRY | change]))
    with pytest.raises(InputError, match=cause) as refusal:
        read_results(tmp_path / "found.json", split, IDS)
    assert "$[1]" in str(refusal.value)


def test_what_is_written_reads_back_best_first(split, detections_of, tmp_path):
    found = detections_of([(5.5, 6, 7, 8, 0.25, 0), (1, 2, 30, 40, 0.9, 1)])
    (tmp_path / "000.txt").write_text(visdrone_text(found, IDS))
    with writing_coco(tmp_path / "found.json", IDS) as add:
        add(split.ids[0], take(found, [1]))
        add(split.ids[1], take(found, []))
        add(split.ids[0], take(found, [0]))
    for path in (tmp_path, tmp_path / "found.json"):
        assert columns(read_results(path, split, IDS).detections) == ROWS


@given(data=st.binary(max_size=40) | st.text('0137,.-e \n\t\x00[]{}":', max_size=40).map(str.encode))
def test_any_bytes_give_detections_or_a_message(data, split, tmp_path_factory):
    folder = tmp_path_factory.mktemp("any")
    (folder / "000.txt").write_bytes(data)
    for path in (folder, folder / "000.txt"):
        with contextlib.suppress(InputError):
            assert read_results(path, split, IDS).detections.boxes.shape[1] == 4
