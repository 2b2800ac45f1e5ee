import sys
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

import detlab
from detlab.deploy.benchmark import latency, measure
from detlab.deploy.runtimes import get_runtime, onnxruntime, runtime_of
from detlab.errors import InputError
from detlab.study.targets import RUNTIMES, Support, Target, Timing


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"runtime": "openvino", "precision": "fp16"}, "not built in fp16"),
        ({"runtime": "tensorrt", "device": "cpu"}, "does not run on cpu"),
        ({"runtime": "torch", "nms": True}, "Remove `nms`"),
        ({"runtime": "torch", "device": "cuda:1"}, "DETLAB_DEVICE"),
        ({"runtime": "torch", "timing": {"batches": [4]}}, "max_batch: 4"),
    ],
)
def test_an_impossible_target_is_refused_with_its_fix(target, message):
    with pytest.raises(ValidationError, match=message):
        Target(**target)


def test_a_study_is_planned_without_any_runtimes_library(run):
    script = (
        "import sys; from detlab.stages import benchmark; from detlab.deploy.runtimes import form_of; "
        "from detlab.study.targets import RUNTIMES, Target; "
        "print(*(form_of(Target(runtime=name)).name for name in RUNTIMES), *sys.modules)"
    )
    words = set(run(sys.executable, "-c", script).stdout.split())
    assert {"onnx-fp32", "openvino-fp32", "stored-fp32"} <= words
    assert words.isdisjoint({"torch", "onnx", "onnxruntime", "openvino", "tensorrt"})


def test_a_new_runtime_is_one_module_and_one_line(world, monkeypatch, tmp_path):
    class Runtime(onnxruntime.Runtime):
        suffix, kind = ".new", "new"

    monkeypatch.setitem(sys.modules, "detlab.deploy.runtimes.new", SimpleNamespace(Runtime=Runtime))
    monkeypatch.setitem(RUNTIMES, "new", Support(("fp32",), ("cpu",)))
    # Another process would not know the runtime.
    monkeypatch.setattr(measure, "time_file", latency._measure)
    target = Target.model_construct(runtime="new", timing=Timing(runs=2, warmup=1))
    row = measure.export_and_measure(world.model, target, world.dataset, world.images, tmp_path)
    assert (row.status, row.problems) == ("passed", [])
    assert row.AP50 > 85
    assert row.p50_ms > 0
    assert runtime_of(tmp_path / "model.new") == "new"
    assert len(detlab.load(tmp_path / "model.new").predict(world.training[0])[0].rows) == 2


def test_a_target_that_this_machine_cannot_run_is_refused_with_the_cause(world, tmp_path):
    with pytest.raises(InputError, match="it needs the hardware 'Edge Board 9'"):
        target = Target(runtime="openvino", device="Edge Board 9")
        measure.export_and_measure(world.model, target, world.dataset, world.images, tmp_path)


def test_tensorrt_that_cannot_be_imported_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert "detlab.project.install" in get_runtime("tensorrt").obstacle(Target(runtime="tensorrt"), "cuda:0")
