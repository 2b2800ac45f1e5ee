"""The study that `detlab init --data` writes. The machine's speed is given, so nothing here is timed."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from detlab.data.formats import read_dataset
from detlab.errors import InputError
from detlab.models import published
from detlab.project.custom import choices, starts
from detlab.project.custom.writing import custom_study
from detlab.project.estimate import Speed
from detlab.project.latency import Stopwatch
from detlab.study.reading import validate, yaml
from detlab.study.schema import Study

LAPTOP = Speed(pixel=0.015 / 256**2, update=0.03, save=0.1)


@pytest.fixture
def write(samples, monkeypatch):
    monkeypatch.setattr(choices, "measure_speed", lambda *_: LAPTOP)
    monkeypatch.setattr(starts, "_has_backbone", lambda: True)

    def write(dataset, start="imagenet", hours=None, latency_ms=None, assignments=()):
        text = custom_study(str(samples / dataset), start, hours, latency_ms, assignments, ())
        return validate(Study, yaml().load(text), "params.yaml"), text

    return write


@pytest.mark.parametrize("hours", [0.1, 1, 8])
def test_the_trainings_fill_the_hours_and_each_choice_has_its_reason(write, samples, hours):
    study, text = write("bccd", hours=hours)
    dataset = read_dataset(samples / "bccd").dataset
    assert hours / 2 < sum(LAPTOP.training(job.run.train, dataset) for job in study.jobs) / 3600 < hours
    assert len(study.seeds) == (1 if hours == 0.1 else 3)
    assert all("  # " in line for line in text.partition("train:\n")[2].partition("\n\n")[0].splitlines())
    (frame,) = (target.input for target in study.targets.values())
    assert frame.width == study.train.image_size and 0 <= frame.height - frame.width * 480 / 640 < 32


def test_small_objects_get_more_pixels_or_else_a_finer_level_and_a_setting_of_the_users_wins(write):
    (run,) = write("visdrone", hours=1)[0].runs.values()
    assert (run.model, run.levels, run.train.crop, run.train.image_size) == ("detlab-n", [8, 16, 32], 256, 960)
    (run,) = write("visdrone", hours=1, assignments=["train.image_size=640"])[0].runs.values()
    assert run.levels == [4, 8, 16, 32]
    study, _ = write("bccd", "scratch", assignments=["train.image_size=128", "seeds=[7]", "name=cells"])
    assert (study.name, study.seeds, study.train.image_size, list(study.runs)) == ("cells", [7], 128, ["yolo11n"])


def test_a_latency_limits_the_input_and_becomes_a_limit_of_the_registry(write, monkeypatch):
    monkeypatch.setattr(Stopwatch, "untrained", lambda _, run, precision: 40 * (run.train.image_size / 640) ** 2)
    study, _ = write("bccd", hours=8, latency_ms=12)
    assert (study.train.image_size, study.registry.max_latency_ms) == (320, {"cpu": 12})
    with pytest.raises(InputError, match="even at 64 pixels"):
        write("bccd", latency_ms=0.1)


def test_published_weights_are_fetched_once_and_left_out_where_they_cannot_be(write, monkeypatch, tmp_path):
    monkeypatch.setenv("DETLAB_CACHE", str(tmp_path / "cache"))
    (mirror := tmp_path / "mirror").mkdir()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=mirror)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(published, "RELEASE", f"http://127.0.0.1:{server.server_port}")
        study, text = write("bccd", "published")
        assert list(study.runs) == ["detlab-n"] and "Put yolo11n.pt into the lab" in text.replace("\n  # ", " ")
        (mirror / "yolo11n.pt").write_bytes(b"weights")
        write("bccd", "published")
        server.shutdown()
    study, _ = write("bccd", "published")
    assert study.runs["yolo11n-coco"].weights == "yolo11n" and study.tables["models"].members == [
        "yolo11n-coco",
        "detlab-n",
    ]
