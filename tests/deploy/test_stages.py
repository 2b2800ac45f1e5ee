import json
import shutil
from collections import Counter
from dataclasses import replace

import onnx
import pytest

from detlab.cli.main import main
from detlab.data.record import Dataset
from detlab.deploy.benchmark import latency, measure
from detlab.deploy.benchmark.result import ExportFacts, ExportResult
from detlab.deploy.benchmark.verify import built_precision
from detlab.deploy.runtimes import get_runtime
from detlab.errors import InputError
from detlab.files import file_digest
from detlab.stages import benchmark, export, source_code
from detlab.stages.export_results import results
from detlab.study import devices
from detlab.study.targets import Target

CPU = {"runtime": "onnxruntime"}
BOARD = CPU | {"device": "Edge Board 9"}


def repro(lab, study):
    export.run(lab, study)
    for name in study.targets:
        benchmark.run(lab, study, name)
    return {row.target: row for row in results(lab, study)}


@pytest.fixture
def timed(monkeypatch):
    """The files that get timed. They are timed in this process, since starting one for each is slow."""
    files = []

    def time_here(file, options, images, timing, settings):
        files.append(file)
        return latency._measure(file, options, images[:2], timing, settings)

    monkeypatch.setattr(measure, "time_file", time_here)
    return files


@pytest.fixture
def on_board(monkeypatch):
    """`repro` on the machine that BOARD names."""

    def on_board(lab, study):
        with monkeypatch.context() as board:
            board.setattr(devices, "cpu_name", lambda: "Edge Board 9")
            return repro(lab, study)

    return on_board


def move_a_validation_box(lab):
    dataset = Dataset.load(lab.record)
    boxes = dataset.splits["val"].boxes.copy()
    boxes[:6, :2] += 20
    replace(dataset, splits=dataset.splits | {"val": replace(dataset.splits["val"], boxes=boxes)}).save(lab.record)


def two_runs(make_lab, targets):
    runs = {name: {"model": "yolo11n"} for name in ("spot", "twin")}
    lab, study = make_lab(targets, runs=runs, exports=list(runs))
    shutil.copytree(lab.models / "spot-0", lab.models / "twin-0")
    card = lab.models / "twin-0/model.json"
    card.write_text(card.read_text().replace('"image_size": 64', '"image_size": 96'))
    return lab, study


def stamps(folder):
    return {
        path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and path.name != "target.json"
    }


def test_every_cpu_target_keeps_the_models_ap_and_is_timed(make_lab):
    wide = {"input": {"width": 96, "height": 64}, "max_batch": 3, "nms": True}
    wide["timing"] = {"runs": 3, "warmup": 1, "batches": [3]}
    lab, study = make_lab(
        {
            "fp32": CPU,
            "fp16": CPU | {"precision": "fp16"},
            "int8": CPU | {"precision": "int8"},
            "wide": CPU | wide,
            "vino": {"runtime": "openvino"},
            "vino-int8": {"runtime": "openvino", "precision": "int8"} | wide,
            "torch": {"runtime": "torch"},
        }
    )
    rows = repro(lab, study)
    for row in rows.values():
        assert (row.status, row.problems, row.built_precision) == ("passed", [], row.precision)
        assert row.AP50 > 85
        assert row.reference_AP - {"fp32": 0.1, "fp16": 0.3, "int8": 1.5}[row.precision] <= row.AP
        assert 0 < row.p50_ms <= row.p95_ms <= row.p99_ms
        assert row.end_to_end_p95_ms == row.timings[0].end_to_end.p95_ms >= row.end_to_end_p50_ms > 0
        assert row.operating_point.overall.f1 > 80
        assert row.peak_memory_mb > 0
        assert row.device == row.conditions.hardware == devices.cpu_name()
        assert row.runtime in row.conditions.versions
        assert (lab.root / row.file).exists()
    assert [timing.batch for timing in rows["wide"].timings] == [1, 3]
    assert rows["wide"].input == (96, 64)
    assert rows["vino"].onnx == rows["fp32"].file
    assert not list(lab.exports.rglob("*.png")), "no target travels, so no image is copied"
    before = stamps(lab.root / "runs")
    assert repro(lab, study) == rows
    assert stamps(lab.root / "runs") == before


def test_a_measurement_belongs_to_its_hardware(make_lab, timed, monkeypatch, tmp_path, capsys):
    lab, study = make_lab({"board": BOARD})
    absent = repro(lab, study)["board"]
    assert (absent.status, absent.passed, absent.AP, absent.p50_ms) == ("not measured", None, None, None)
    assert absent.device == "Edge Board 9"
    assert "not measured: it needs the hardware 'Edge Board 9'" in capsys.readouterr().err
    assert not benchmark.pending(lab, study, "board")

    shutil.rmtree(tmp_path / "images")
    exports = stamps(lab.exports)
    with monkeypatch.context() as board:
        board.setattr(devices, "cpu_name", lambda: "Edge Board 9")
        assert benchmark.pending(lab, study, "board")
        present = repro(lab, study)["board"]
    assert (present.status, present.device) == ("passed", "Edge Board 9")
    assert present.AP50 > 85
    assert present.p50_ms > 0
    assert stamps(lab.exports) == exports

    assert repro(lab, study)["board"] == present


def test_a_measurement_is_not_shown_for_another_model(make_lab, on_board, timed):
    lab, study = make_lab({"board": BOARD})
    assert on_board(lab, study)["board"].passed
    card = lab.models / "spot-0/model.json"
    card.write_text(card.read_text().replace('"image_size": 64', '"image_size": 96'))
    assert results(lab, study)[0].file is None
    assert repro(lab, study)["board"].status == "not measured"


def test_a_timing_outlives_an_upgrade_a_rename_and_a_new_model_card(make_lab, on_board, timed, monkeypatch, tmp_path):
    lab, study = make_lab({"board": BOARD})
    before = on_board(lab, study)["board"]
    # Without the images, nothing can be exported or scored again.
    shutil.rmtree(tmp_path / "images")
    monkeypatch.setenv("DETLAB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(source_code, "code_digest", lambda module: "of another release")
    card = json.loads((lab.models / "spot-0/model.json").read_bytes())
    card["origin"] = {"run": "dot", "seed": 0, "key": "k", "data": "d", "code": "c", "settings": {}}
    (lab.models / "spot-0").rename(lab.models / "dot-0")
    (lab.models / "dot-0/model.json").write_text(json.dumps(card))
    lab, study = make_lab({"board": BOARD}, runs={"dot": {"model": "yolo11n"}}, exports=["dot"])
    export.run(lab, study)
    assert benchmark.pending(lab, study, "board")
    after = repro(lab, study)["board"]
    assert after.model_dump(exclude={"run", "file", "onnx"}) == before.model_dump(exclude={"run", "file", "onnx"})
    assert (after.status, after.file) == ("passed", "runs/exports/dot-0/onnx-fp32/model.onnx")
    assert not benchmark.pending(lab, study, "board")
    assert not list(lab.root.rglob("spot-0"))


def test_in_a_checkout_changed_code_exports_again(make_lab, monkeypatch):
    lab, study = make_lab({"board": BOARD})
    monkeypatch.setattr(source_code, "is_own_code", lambda lab: True)
    monkeypatch.setattr(source_code, "code_digest", lambda module: "before")
    assert repro(lab, study)["board"].file
    monkeypatch.setattr(source_code, "code_digest", lambda module: "after")
    assert results(lab, study)[0].file is None


def test_runs_that_swap_names_keep_their_own_timings(make_lab, on_board, timed):
    lab, study = two_runs(make_lab, {"board": BOARD})
    on_board(lab, study)
    before = [(row.input, row.p50_ms) for row in results(lab, study)]
    for old, new in (("spot-0", "aside"), ("twin-0", "spot-0"), ("aside", "twin-0")):
        (lab.models / old).rename(lab.models / new)
    repro(lab, study)
    assert [(row.input, row.p50_ms) for row in results(lab, study)] == before[::-1]


def test_a_timing_comes_back_with_its_run_and_follows_a_renamed_target(make_lab, on_board, timed):
    p50 = on_board(*make_lab({"board": BOARD}))["board"].p50_ms
    assert repro(*make_lab({"board": BOARD}, exports=[])) == {}
    assert repro(*make_lab({"edge": BOARD}))["edge"].p50_ms == p50


def test_a_corrected_label_outdates_the_ap_and_keeps_the_timing(make_lab, on_board, timed):
    lab, study = make_lab({"board": BOARD})
    before = on_board(lab, study)["board"]
    move_a_validation_box(lab)
    assert (results(lab, study)[0].AP, results(lab, study)[0].reference_AP) == (None, None)
    away = repro(lab, study)["board"]
    assert (away.status, away.passed, away.AP, away.AP_loss, away.operating_point) == ("not measured", *[None] * 4)
    assert (away.timings, away.device) == (before.timings, "Edge Board 9")
    assert away.reference_AP < before.reference_AP - 1
    assert "Its timing holds" in away.notes[-1]
    back = on_board(lab, study)["board"]
    assert (back.status, back.timings, len(timed)) == ("passed", before.timings, 1)
    assert pytest.approx(away.reference_AP, abs=0.1) == back.AP


def test_a_table_from_another_cpu_is_scored_here_and_not_timed_again(make_lab, on_board, timed):
    lab, study = make_lab({"cpu": CPU})
    before = on_board(lab, study)["cpu"]
    assert not benchmark.pending(lab, study, "cpu")
    move_a_validation_box(lab)
    here = repro(lab, study)["cpu"]
    assert (here.status, here.device, here.timings) == ("passed", "Edge Board 9", before.timings)
    assert here.AP < before.AP - 1


@pytest.mark.parametrize("change", ["versions", "threads"])
def test_one_table_never_mixes_timings_from_before_and_after_a_change(make_lab, timed, monkeypatch, change):
    lab, study = two_runs(make_lab, {"cpu": CPU})
    repro(lab, study)
    old = getattr(results(lab, study)[0].conditions, change)
    shutil.copytree(lab.benchmarks / "cpu/twin-0", lab.root / "old")
    if change == "versions":
        monkeypatch.setattr("onnxruntime.__version__", "9.0.0")
    else:
        monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert benchmark.pending(lab, study, "cpu")
    repro(lab, study)
    first, second = (getattr(row.conditions, change) for row in results(lab, study))
    assert first == second != old

    # As if the stage had been stopped after its first row.
    shutil.copytree(lab.root / "old", lab.benchmarks / "cpu/twin-0", dirs_exist_ok=True)
    new, left_out = results(lab, study)
    assert (new.status, left_out.status, left_out.p50_ms) == ("passed", "not measured", None)
    assert change in left_out.notes[0]


def test_a_file_that_a_new_runtime_cannot_load_fails_until_it_can(make_lab, timed, monkeypatch):
    lab, study = make_lab({"cpu": CPU})
    assert repro(lab, study)["cpu"].passed

    def refuse(path, options):
        raise InputError(f"{path} has an operator that was removed.")

    monkeypatch.setattr("onnxruntime.__version__", "9.0.0")
    with monkeypatch.context() as broken:
        broken.setattr(get_runtime("onnxruntime"), "runner", refuse)
        row = repro(lab, study)["cpu"]
    assert (row.status, row.AP, row.p50_ms) == ("failed", None, None)
    assert row.problems == ["It could not be built or loaded: model.onnx has an operator that was removed."]
    assert repro(lab, study)["cpu"].passed


@pytest.mark.parametrize(
    ("reference", "target", "passed"),
    [
        (0, {}, False),
        (0, {"tolerance": 0}, False),
        (0, {"tolerance": 100}, False),
        (2, {"precision": "int8"}, False),
        (2, {"precision": "int8", "tolerance": 0.5}, True),
        (2, {}, True),
        (None, {}, False),
    ],
)
def test_a_model_with_too_little_ap_cannot_show_that_its_export_works(reference, target, passed):
    facts, names = ExportFacts(AP=reference, reference_AP=reference), {"run": "a", "seed": 0, "target": "t"}
    assert ExportResult.judge(facts, Target(**CPU, **target), True, device="cpu", **names).passed is passed


def test_a_t4_target_waits_with_the_images_that_it_will_need(make_lab, world, monkeypatch):
    monkeypatch.setattr(devices, "gpus", lambda: [devices.Gpu("NVIDIA H100", "GPU-0")])
    lab, study = make_lab(
        {"t4": {"runtime": "tensorrt", "precision": "int8", "device": "Tesla T4", "calibration_images": 5}}
    )
    assert results(lab, study)[0].onnx is None
    row = repro(lab, study)["t4"]
    assert (row.status, row.device, row.file, row.p50_ms) == ("not measured", "Tesla T4", None, None)
    packed = lab.exports / "validation/images"
    calibration = {file_digest(file) for file in (packed / "calibration-5").iterdir()}
    assert len(calibration) == 5
    assert calibration <= set(map(file_digest, world.training))
    assert len(list((packed / "val").iterdir())) == 40


def test_an_export_that_loses_ap_fails_and_is_not_bundled(make_lab, timed, monkeypatch, capsys):
    lab, study = make_lab({"cpu": CPU})
    save = onnx.save

    def save_with_red_and_blue_swapped(model, file):
        first = next(node for node in model.graph.node if node.op_type == "Conv")
        weights = next(tensor for tensor in model.graph.initializer if tensor.name == first.input[1])
        weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights)[:, ::-1], weights.name))
        save(model, file)

    monkeypatch.setattr(onnx, "save", save_with_red_and_blue_swapped)
    row = repro(lab, study)["cpu"]
    assert (row.status, row.passed) == ("failed", False)
    assert "more than the tolerance of 0.1" in row.problems[0]
    monkeypatch.chdir(lab.root)
    assert main(["bundle"]) == 2
    assert "--allow-failed" in capsys.readouterr().err
    assert results(*make_lab({"cpu": CPU | {"tolerance": 100}}))[0].passed


def test_a_file_left_in_fp32_fails_an_fp16_target(make_lab, timed, monkeypatch):
    monkeypatch.setattr("detlab.deploy.export.exporter.to_fp16", lambda model, images: (model, []))
    row = repro(*make_lab({"half": CPU | {"precision": "fp16"}}))["half"]
    assert (row.status, row.built_precision) == ("failed", "fp32")


@pytest.mark.parametrize(
    ("layers", "built"),
    [
        ({"fp32": 9}, "fp32"),
        ({"fp32": 8, "bf16": 1}, "mixed"),
        ({"int8": 6, "fp32": 3}, "int8"),
        ({"fp16": 4, "fp32": 5}, "mixed"),
    ],
)
def test_the_built_precision_is_that_of_the_layers(layers, built):
    assert built_precision(Counter(layers)) == built


def test_a_changed_file_is_never_timed_and_is_written_again(make_lab):
    lab, study = make_lab({"cpu": CPU})
    export.run(lab, study)
    file = lab.root / results(lab, study)[0].file
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    with pytest.raises(InputError, match="out of date"):
        benchmark.run(lab, study, "cpu")
    export.run(lab, study)
    assert file.read_bytes() == whole


def test_what_the_study_no_longer_asks_for_is_removed(make_lab):
    export.run(*make_lab({"cpu": CPU, "half": CPU | {"precision": "fp16"}}))
    lab, study = make_lab({"cpu": CPU})
    export.run(lab, study)
    assert [path.name for path in (lab.exports / "spot-0").iterdir()] == ["onnx-fp32"]
    assert repro(*make_lab({"cpu": CPU}, exports=[])) == {}
    assert not (lab.exports / "spot-0").exists()


def test_percentiles_and_rate_match_a_worked_example():
    summary = latency.summarise(range(101), batch=2)
    assert (summary.p50_ms, summary.p95_ms, summary.p99_ms, summary.images_per_second) == (50, 95, 99, 40)


def test_a_bundle_holds_the_scored_file_and_how_to_feed_it(make_lab, world, monkeypatch):
    lab, study = make_lab({"cpu": CPU, "vino": {"runtime": "openvino", "max_batch": 4, "nms": True}})
    export.run(lab, study)
    monkeypatch.chdir(lab.root)
    out = lab.root / "bundle"
    assert main(["bundle"]) == 0
    manifest = json.loads((out / "deployment.json").read_bytes())
    assert manifest["sha256"]["model.onnx"] == file_digest(lab.root / results(lab, study)[0].file)
    assert (manifest["input"]["shape"], manifest["output"]["shape"]) == ([1, 3, 64, 64], [1, 6, 64])
    assert (out / "labels.txt").read_text(encoding="utf-8").splitlines() == world.dataset.classes
    config = (out / "triton/spot/config.pbtxt").read_text()
    assert 'backend: "onnxruntime"\nmax_batch_size: 0\n' in config
    assert "dims: [1, 3, 64, 64]" in config

    assert main(["bundle", "spot", "--target", "vino"]) == 0
    config = (out / "triton/spot/config.pbtxt").read_text()
    assert 'backend: "openvino"\nmax_batch_size: 4\n' in config
    assert "dims: [500, 6]" in config
    assert sorted(path.name for path in (out / "triton/spot/1").iterdir()) == ["model.bin", "model.xml"]
    assert main(["bundle", "--out", "runs/exports/spot-0/onnx-fp32"]) == 2
