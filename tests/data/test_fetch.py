import hashlib
import io
import os
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from detlab.data import limits
from detlab.data.formats import read_dataset
from detlab.data.sources import download, manifest
from detlab.data.sources.archives import unpack
from detlab.data.sources.manifest import Manifest
from detlab.errors import InputError
from detlab.files import path_digest, remove
from detlab.stages import fetch
from detlab.study.lab import Lab

TRAIN, VAL, TEST = (f"VisDrone2019-DET-{split}.zip" for split in ("train", "val", "test-dev"))


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def sha256(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Mirror(BaseHTTPRequestHandler):
    """Serves `files`, committing the next of `faults` on each request for the training archive."""

    def do_GET(self):
        name, server = self.path.lstrip("/"), self.server
        fault = server.faults.pop(0) if name == TRAIN and server.faults else None
        if name not in server.files or fault == "busy":
            return self.send_error(503 if fault else 404)
        content = server.files[name]
        tag = f'"{sha256(content)}"'
        resumes = "Range" in self.headers and self.headers["If-Range"] == tag and fault != "no ranges"
        start = int(self.headers["Range"][6:-1]) if resumes else 0
        server.requests.append((name, start))
        body = content[start:]
        self.send_response(206 if resumes else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", tag)
        self.end_headers()
        self.wfile.write({"cut": body[:70_000], "stall": body[:70_000], "corrupt": body[::-1]}.get(fault, body))
        if fault == "stall":
            self.rfile.read(1)
        return None

    def log_message(self, *args):
        pass


@pytest.fixture
def mirror(made, monkeypatch, tmp_path, study_of):
    monkeypatch.setenv("DETLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "PAUSES_S", (0, 0))
    root = made.write("visdrone", made.truth | {"test": {"e": []}})
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.files, server.faults, server.requests = {}, [], []
    for name, split in {TRAIN: "train", VAL: "val", TEST: "test"}.items():
        wrapper = "" if name == TEST else f"{name[:-4]}/"
        members = {f"{wrapper}{p.relative_to(root / split)}": p.read_bytes() for p in (root / split).glob("*/*")}
        server.files[name] = zipped(members | {f"{wrapper}padding": np.random.default_rng(0).bytes(300_000)})

    def study(address=f"http://127.0.0.1:{server.server_port}", **settings):
        archives = {name: {"checksum": sha256(server.files[name])} for name in (TRAIN, VAL)}
        return study_of("visdrone", download={"mirror": address, "archives": archives} | settings)

    server.study = study
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def fetched(lab, study):
    fetch.check(lab, study)
    fetch.run(lab, study)
    return read_dataset(lab.images(study.data), files=list(Manifest.read(lab.fetched).files)).dataset


def starts(mirror):
    return [start for name, start in mirror.requests if name == TRAIN]


def test_a_download_goes_on_after_a_refusal_a_cut_and_a_stall(mirror, lab, made, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_S", 1.0)
    mirror.faults += ["busy", "cut", "stall"]
    assert made.plain(fetched(lab, mirror.study())) == made.truth
    first, second, third = starts(mirror)
    assert first == 0 < second < third


@pytest.mark.parametrize("faults", [["corrupt"], ["cut", "no ranges"]])
def test_a_download_starts_again_when_it_must(mirror, lab, made, faults):
    mirror.faults += faults
    assert made.plain(fetched(lab, mirror.study())) == made.truth
    assert starts(mirror) == [0, 0]


def test_a_later_run_goes_on_from_where_the_last_gave_up(mirror, lab, made):
    mirror.faults += ["cut", "busy", "busy"]
    with pytest.raises(InputError, match=r"status 503.*data\.download\.mirror"):
        fetch.run(lab, mirror.study())
    assert Manifest.read(lab.fetched) is None
    assert made.plain(fetched(lab, mirror.study())) == made.truth
    assert starts(mirror)[-1] > 0


def test_a_wrong_checksum_shows_both_values_and_its_fix_needs_no_download(mirror, lab, made):
    wrong = f"md5:{'0' * 32}"
    with pytest.raises(InputError, match=f"{hashlib.md5(mirror.files[VAL]).hexdigest()}, but {wrong}"):
        fetch.run(lab, mirror.study(archives={VAL: {"checksum": wrong}}))
    mirror.requests.clear()
    assert made.plain(fetched(lab, mirror.study())) == made.truth
    assert mirror.requests == [(TRAIN, 0)]


def test_a_missing_archive_is_named_without_the_mirrors_password(mirror, lab):
    study = mirror.study(f"http://me:secret@127.0.0.1:{mirror.server_port}/elsewhere")
    with pytest.raises(InputError, match=rf"elsewhere/{VAL}.*404") as refusal:
        fetch.run(lab, study)
    assert "secret" not in str(refusal.value)


def test_labs_share_downloads_but_see_only_the_splits_they_asked_for(mirror, lab, tmp_path):
    assert list(fetched(lab, mirror.study(test=True)).splits) == ["train", "val", "test"]
    mirror.requests.clear()
    assert list(fetched(Lab(tmp_path / "other"), mirror.study()).splits) == ["train", "val"]
    assert mirror.requests == []


def test_archives_on_disk_serve_and_a_pulled_manifest_starts_no_download(mirror, lab, made, tmp_path):
    for name, content in mirror.files.items():
        (lab.root / name).write_bytes(content)
    assert made.plain(fetched(lab, mirror.study("."))) == made.truth
    assert (lab.root / TRAIN).exists()
    before = path_digest(lab.fetched)
    remove(tmp_path / "cache")
    assert not fetch.pending(lab, mirror.study())
    fetch.run(lab, mirror.study())
    assert (mirror.requests, path_digest(lab.fetched)) == ([], before)


def test_the_official_coco_layout_is_read_without_its_other_tasks(samples, lab, study_of, tmp_path, monkeypatch):
    monkeypatch.setenv("DETLAB_CACHE", str(tmp_path / "cache"))
    names = {"annotations": "annotations_trainval2017.zip", "train2017": "train2017.zip", "val2017": "val2017.zip"}
    for folder, name in names.items():
        members = {f"{folder}/{path.name}": path.read_bytes() for path in (samples / "coco" / folder).iterdir()}
        keypoints = {key.replace("instances", "person_keypoints"): value for key, value in members.items()}
        (tmp_path / name).write_bytes(zipped(members | keypoints))
    archives = {name: {"address": str(tmp_path / name), "checksum": "none"} for name in names.values()}
    dataset = fetched(lab, study_of("coco", download={"archives": archives}))
    assert [len(split.labels) for split in dataset.splits.values()] == [658 + 13, 583 + 12]


@pytest.mark.parametrize("name", ["../escaped.txt", "a/../../escaped.txt", "..\\escaped.txt", "{tmp}/escaped.txt"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    (tmp_path / "a.zip").write_bytes(zipped({"fine.txt": "", name.format(tmp=tmp_path): ""}))
    with pytest.raises(InputError, match="outside its folder"):
        unpack(tmp_path / "a.zip", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


def test_an_archive_that_is_too_large_or_damaged_is_refused(tmp_path, monkeypatch):
    (tmp_path / "a.zip").write_bytes(zipped({"a.txt": "x" * 2000}))
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1999)
    with pytest.raises(InputError, match="over the limit"):
        unpack(tmp_path / "a.zip", tmp_path / "out")
    (tmp_path / "a.zip").write_text("<html>")
    with pytest.raises(InputError, match="cannot be unpacked"):
        unpack(tmp_path / "a.zip", tmp_path / "out")


def test_a_folder_is_read_in_place_and_every_change_is_noticed(made, lab, study_of, monkeypatch):
    monkeypatch.setattr(manifest, "_SETTLED_NS", 0)
    root = made.write("visdrone")
    study, before = study_of(root), path_digest(root)
    fetch.run(lab, study)
    assert (path_digest(root), [path.name for path in lab.fetched.iterdir()]) == (before, ["manifest.json"])
    with monkeypatch.context() as patched:
        patched.delattr(manifest, "file_digest")
        assert not fetch.pending(lab, study)

    made.image(root / "train/images/new.jpg")
    assert fetch.pending(lab, study)
    fetch.run(lab, study)
    assert "train/images/new.jpg" in Manifest.read(lab.fetched).files
    label = root / "train/annotations/a.txt"
    status = label.stat()
    label.write_text(label.read_text().replace("10,", "11,"))
    os.utime(label, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert fetch.pending(lab, study)


def test_the_folders_place_is_a_setting_of_the_machine(made, lab, study_of, monkeypatch, tmp_path):
    root = made.write("visdrone")
    study = study_of(root)
    fetch.run(lab, study)
    before = path_digest(lab.fetched), fetch.inputs(lab, study)
    root.rename(tmp_path / "moved")
    for place in ("", str(tmp_path / "moved")):
        monkeypatch.setenv("DETLAB_DATA", place)
        fetch.check(lab, study)
        assert not fetch.pending(lab, study)
        fetch.run(lab, study)
        assert (path_digest(lab.fetched), fetch.inputs(lab, study)) == before
    assert str(tmp_path) not in (lab.fetched / "manifest.json").read_text() + str(before)


def test_a_misspelt_source_is_refused_even_with_a_manifest_of_another(made, lab, study_of):
    root = made.write("yolo")
    fetch.run(lab, study_of(root))
    with pytest.raises(InputError, match=r"data\.source: .*yoloo is missing\. Did you mean 'yolo'"):
        fetch.check(lab, study_of(f"{root}o"))
    with pytest.raises(InputError, match="Did you mean 'visdrone'"):
        fetch.check(lab, study_of("visdron"))
    with pytest.raises(InputError, match="holds this lab's own outputs"):
        fetch.check(lab, study_of("data"))


def test_a_kept_copy_follows_the_source_and_outlasts_it(made, lab, study_of):
    root = made.write("visdrone")
    study = study_of(root, keep_copy=True)
    fetch.run(lab, study)
    for file in ("images/b.jpg", "annotations/b.txt"):
        (root / "train" / file).unlink()
    fetch.run(lab, study, accept_loss=True)
    assert path_digest(lab.fetched / "copy") == path_digest(root)
    shutil.rmtree(root)
    assert list(made.plain(fetched(lab, study))["train"]) == ["a", "c"]


def test_the_demo_depends_on_its_seed_alone_and_is_restored(lab, study_of, tmp_path):
    def scenes(lab, seed):
        dataset = fetched(lab, study_of("demo", demo={"train": 12, "val": 4, "seed": seed}))
        assert [len(split) for split in dataset.splits.values()] == [12, 4]
        assert dataset.splits["train"].ignored.any()
        return path_digest(lab.fetched)

    first = scenes(lab, 0)
    next(lab.fetched.rglob("*.jpg")).unlink()
    assert scenes(lab, 0) == scenes(Lab(tmp_path / "other"), 0) == first != scenes(lab, 1)
