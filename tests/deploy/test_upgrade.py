"""Exports and T4 measurements that release 0.1.0 filed, with its own code. The figures in them are made up."""

import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from detlab.deploy.export.forms import Form
from detlab.deploy.metadata import Description
from detlab.deploy.runtimes.tensorrt_engine import write_engine
from detlab.stages import benchmark, export
from detlab.stages.export_results import results
from detlab.stages.target_exports import target_exports

RELEASE = "c16ed96"
T4 = {"runtime": "tensorrt", "device": "Tesla T4"}
TARGETS = {
    "plain": T4,
    "nms": T4 | {"nms": True},
    "int8-on-10": T4 | {"precision": "int8", "calibration_images": 3},
    "int8-on-11": T4 | {"precision": "int8", "calibration_images": 4},
    "outdated": T4 | {"timing": {"runs": 7}},
    "wide-pool": T4 | {"max_batch": 2},
}
FILE_WITH_0_1_0 = """
import shutil
from pathlib import Path
from detlab.deploy.records import Exported, Measurement
from detlab.files import sealing
from detlab.stages import export
from detlab.stages.entries import entries
from detlab.study.lab import Lab
from detlab.study.reading import read_study

lab = Lab(Path.cwd())
study, given = read_study(lab.params), lab.root.parent
export._Work(lab, study).pack()
for form in export.forms(study):
    job = study.exported_jobs[0]
    with sealing(export.folder_of(lab, job, form)) as draft:
        shutil.copy(given / f"{form.name}.onnx", draft / "model.onnx")
        Exported(key=export._key(lab, study, job, form), frame=(64, 64), reference_AP=90).write(draft)
for name, target in study.targets.items():
    (entry,) = entries(lab, study, name)
    latency = {"p50_ms": 1.5, "p95_ms": 1.6, "p99_ms": 1.7, "images_per_second": 660}
    versions = {"tensorrt": "10.13" if name.endswith("10") else "11.1", "cuda": "13.0"}
    conditions = dict(hardware="Tesla T4", versions=versions, threads=4, timer="cuda events", runs=3, pause_ms=200)
    timings = [{"batch": 1, "network": latency, "end_to_end": latency}]
    with sealing(entry.folder) as draft:
        shutil.copy(given / f"{target.nms}.engine", draft / "model.engine")
        Measurement(
            key="of an earlier model" if name == "outdated" else entry.key,
            hardware="Tesla T4",
            proof={"built_precision": target.precision, "runs": True, "AP": 89.95, "AP50": 99},
            timed={"timings": timings, "peak_memory_mb": 50, "conditions": conditions},
        ).write(draft)
"""


@pytest.fixture
def old_lab(make_lab, world, run, tmp_path):
    command = ["git", "archive", "--format=zip", f"--output={tmp_path / 'release.zip'}", RELEASE, "src"]
    if subprocess.run(command, cwd=Path(__file__).parents[2]).returncode:
        pytest.skip(f"this clone has no commit {RELEASE}; run `git fetch --unshallow`")
    shutil.unpack_archive(tmp_path / "release.zip", tmp_path)
    for nms in (False, True):
        shutil.copy(world.export(form := Form("onnx", nms=nms)), tmp_path / f"{form.name}.onnx")
        write_engine(tmp_path / f"{nms}.engine", Description([], [], (64, 64), gives_boxes=nms).metadata(), b"plan")
    pooling = "g (float[1, 1, 320, 320] x) => (float[1, 1, 1, 1] y) { y = MaxPool <kernel_shape = [320, 320]> (x) }"
    onnx.save(onnx.helper.make_model(onnx.parser.parse_graph(pooling)), tmp_path / "onnx-fp32-batch2.onnx")
    lab, study = make_lab(TARGETS)
    run(sys.executable, "-c", FILE_WITH_0_1_0, cwd=lab.root, env={"PYTHONPATH": str(tmp_path / "src")})
    return lab, study


def test_an_upgraded_lab_keeps_every_sound_export_and_measurement(old_lab, capsys):
    lab, study = old_lab
    for _ in range(2):
        benchmark.upgrade(lab, study)
    export.run(lab, study)
    assert capsys.readouterr().err.splitlines() == ["Exporting spot-0 as onnx-fp32-batch2"]
    for name in study.targets:
        benchmark.run(lab, study, name)
    rows = {row.target: row for row in results(lab, study)}
    for name in ("plain", "nms", "int8-on-10"):
        row = rows.pop(name)
        assert (row.status, row.device, row.p50_ms, row.AP, row.reference_AP) == ("passed", "Tesla T4", 1.5, 89.95, 90)
        assert (lab.root / row.file).read_bytes().endswith(b"plan")
        assert target_exports(lab, study, name)[0].measurement.repeat is (name == "nms")
    assert {(row.status, row.file, row.p50_ms) for row in rows.values()} == {("not measured", None, None)}
