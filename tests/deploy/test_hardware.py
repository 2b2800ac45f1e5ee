"""Real runs on an NVIDIA GPU: `pytest -m gpu`."""

import numpy as np
import pytest

import detlab
from detlab.cli.main import main
from detlab.deploy.runtimes import obstacle
from detlab.stages import benchmark, export
from detlab.stages.export_results import results
from detlab.study import devices

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not devices.gpus(), reason="this machine has no NVIDIA GPU")]

WIDE = {"input": {"width": 96, "height": 64}, "max_batch": 4, "nms": True}
WIDE["timing"] = {"runs": 3, "warmup": 1, "batches": [4]}


def measured(make_lab, target, **more):
    lab, study = make_lab({"gpu": {"device": "cuda"} | target}, **more)
    if cause := obstacle(study.targets["gpu"]):
        pytest.skip(cause)
    export.run(lab, study)
    benchmark.run(lab, study, "gpu")
    return lab, results(lab, study)[0]


@pytest.mark.parametrize(
    ("runtime", "precision", "more"),
    [
        *((runtime, precision, {}) for runtime in ("torch", "onnxruntime") for precision in ("fp32", "fp16")),
        *(("tensorrt", precision, more) for precision in ("fp32", "fp16", "int8") for more in ({}, WIDE)),
    ],
)
def test_a_gpu_target_is_built_scored_and_timed(make_lab, runtime, precision, more):
    # On 80 objects, one box that crosses an IoU threshold moves AP by more than FP32's default tolerance.
    _, row = measured(make_lab, {"runtime": runtime, "precision": precision, "tolerance": 1.5} | more)
    assert (row.status, row.problems, row.built_precision) == ("passed", [], precision)
    assert row.AP50 > 85
    assert (row.device, row.conditions.timer) == (devices.describe("cuda"), "cuda events")
    assert 0 < row.p50_ms <= row.p99_ms


@pytest.mark.parametrize("name", ["yolo11n", "yolo26n", "yolo-ds-n", "yolo-dos"])
def test_each_papers_model_builds_as_an_fp16_engine(make_lab, store_untrained, name):
    store_untrained(name, make_lab({})[0].models / "spot-0")
    _, row = measured(make_lab, {"runtime": "tensorrt", "precision": "fp16"})
    # The model is untrained, and that is the one thing wrong with its export.
    assert [problem for problem in row.problems if "too low" not in problem] == []
    assert (row.built_precision, row.p50_ms > 0) == ("fp16", True)


def test_an_engine_predicts_and_is_bundled_without_its_header(make_lab, world, monkeypatch):
    lab, row = measured(make_lab, {"runtime": "tensorrt", "precision": "fp16", "tolerance": 1.5})
    (ours,), (expected,) = (
        detlab.load(lab.root / file, device=device).predict(world.training[0])
        for file, device in ((row.file, "cuda"), (row.onnx, "cpu"))
    )
    np.testing.assert_allclose(np.sort(ours.rows, axis=0), np.sort(expected.rows, axis=0), atol=0.5)
    monkeypatch.chdir(lab.root)
    assert main(["bundle"]) == 0
    import tensorrt

    runtime = tensorrt.Runtime(tensorrt.Logger())
    assert runtime.deserialize_cuda_engine((lab.root / "bundle/triton/spot/1/model.plan").read_bytes()) is not None
