"""Everything that TensorRT is given, checked on a CPU. ModelOpt is the real one; TensorRT's builder is replaced."""

import re
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from ultralytics.nn.backends.base import BaseBackend

from detlab.deploy.benchmark.verify import built_precision
from detlab.deploy.export import graph, tracing
from detlab.deploy.export.forms import Form
from detlab.deploy.export.graph_nms import append_selection
from detlab.deploy.export.sample_images import framed
from detlab.deploy.inference.evaluation import evaluate
from detlab.deploy.metadata import Description
from detlab.deploy.runtimes import open_runner, tensorrt_engine, tensorrt_graph
from detlab.deploy.runtimes.base import Options
from detlab.deploy.runtimes.tensorrt_engine import CalibrationBatches, bare_engine, mark_head, read_header, write_engine
from detlab.deploy.runtimes.tensorrt_operators import unsupported
from detlab.models.nms import select, suppress
from detlab.study import devices
from detlab.study.evaluate import EvaluateSettings
from detlab.study.workers import fresh_processes
from tests.deploy.conftest import FRAME, awake, run_graph


@pytest.fixture(scope="module")
def modelopt_process():
    with fresh_processes(1, 1) as process:
        yield process


@pytest.fixture
def build(monkeypatch, tmp_path, modelopt_process):
    """Builds for TensorRT 11. The engine that it writes is the ONNX file that the builder was given."""

    def builder(file, quantize, **others):
        assert quantize is None, "Ultralytics would run ModelOpt again, over the decoding too"
        return file

    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="11.4.0"))
    monkeypatch.setattr(tensorrt_engine, "onnx2engine", builder)
    monkeypatch.setattr(tensorrt_engine, "fresh_processes", lambda *_: nullcontext(modelopt_process))
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(devices, "describe", lambda device: "Tesla T4")

    def build(source, precision, calibration=()):
        engine, given = tmp_path / "model.engine", tmp_path / "given.onnx"
        tensorrt_engine.build_engine(source, engine, precision, "cuda:0", calibration)
        given.write_bytes(bare_engine(engine))
        return read_header(engine), given

    return build


def assert_decodes_in_fp32(model):
    body = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*body.value_info, *body.output)}
    decoding = graph.decoding(body)
    assert "Sigmoid" in {node.op_type for node in decoding}
    assert [node.name for node in decoding if "QuantizeLinear" in node.op_type] == []
    assert [node.name for node in decoding if types.get(node.output[0]) == onnx.TensorProto.FLOAT16] == []
    assert onnx.TensorProto.FLOAT16 in types.values(), "what is not INT8 in the network is FP16"


def scores_of(file, world):
    return evaluate(open_runner(file, Options()), world.dataset, world.images, EvaluateSettings()).scores().summary


@pytest.mark.parametrize("form", [Form("onnx", nms=True), Form("onnx", max_batch=4)], ids=lambda form: form.name)
def test_the_int8_graph_keeps_the_models_ap(build, world, form):
    header, given = build(world.export(form), "int8", world.training[:8])
    assert built_precision(graph.precisions(given)) == "int8"
    assert header["layers"] == {"int8": 3, "fp16": 2}
    assert_decodes_in_fp32(onnx.load(given))
    assert scores_of(given, world)["AP"] >= scores_of(world.export(form), world)["AP"] - 1.5 > 50
    pixels = np.concatenate([framed(file, (64, 64)) for file in world.training[: form.max_batch]])
    assert len(run_graph(onnx.load(given), pixels)) == form.max_batch


@pytest.fixture(scope="module")
def nms_free(photos, tmp_path_factory):
    model = tracing.trace(awake("yolo26n", photos), photos[:1], any_batch=False)
    append_selection(model, 3, EvaluateSettings(), suppress=False)
    onnx.helper.set_model_props(model, Description(list("abc"), [1, 2, 3], FRAME, gives_boxes=True).metadata())
    onnx.save(model, file := tmp_path_factory.mktemp("nms-free") / "model.onnx")
    return file


def test_an_nms_free_models_boxes_are_not_rounded_in_int8(build, nms_free, samples, photos):
    _, given = build(nms_free, "int8", sorted((samples / "coco/val2017").iterdir())[:4])
    assert built_precision(graph.precisions(given)) == "int8"
    assert_decodes_in_fp32(model := onnx.load(given))
    assert unsupported(model) == []
    corners = run_graph(model, photos[:1])[0, :, :4]
    assert len(np.unique(corners)) > 256
    assert (corners != corners.astype(np.float16)).any()


def test_a_graph_that_modelopt_refuses_fails_its_build_with_the_cause(build, world, tmp_path):
    model = onnx.load(world.export())
    model.graph.node[0].op_type = "Unknown"
    onnx.save(model, tmp_path / "odd.onnx")
    with pytest.raises(RuntimeError, match="ModelOpt could not quantise the graph"):
        build(tmp_path / "odd.onnx", "int8", world.training[:1])


def test_only_an_engine_with_nms_in_it_loses_cuda_graph_replay(build, world, nms_free):
    def as_ultralytics_reads(source):
        header, _ = build(source, "fp32")
        BaseBackend.apply_metadata(SimpleNamespace(dynamic=False), header)
        return {"replayed": not header["args"]["nms"], "boxes": header["end2end"]}

    assert as_ultralytics_reads(world.export()) == {"replayed": True, "boxes": False}
    assert as_ultralytics_reads(nms_free) == {"replayed": True, "boxes": True}
    assert as_ultralytics_reads(world.export(Form("onnx", nms=True))) == {"replayed": False, "boxes": True}


class NonMaxSuppression(OpRun):
    """As NVIDIA describes TensorRT's: a batch item's best 5,000 candidates, whatever their class."""

    def _run(self, boxes, scores, limit, iou, confidence, center_point_box):
        chosen = []
        for item, (centred, table) in enumerate(zip(boxes, scores, strict=True)):
            best = np.argsort(-table.ravel())[:5000]
            labels, places = np.unravel_index(best[table.ravel()[best] > confidence], table.shape)
            corners = np.hstack([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2])
            rows = suppress(np.column_stack([corners[places], table[labels, places], labels, places]), iou[0], 5000)
            chosen += [(item, label, place) for label, place in rows[:, 5:]]
        return (np.array(chosen, np.int64),)


def test_nms_under_tensorrts_limit_still_finds_the_weak_boxes_of_a_crowded_image():
    # 60 objects with 50 boxes each, in 3 classes: 9,000 candidates. Each object scores below the one before it.
    random, centres = np.random.default_rng(0), np.repeat(np.arange(60) * 30.0, 50)
    boxes = np.stack([centres, centres, *np.full((2, 3000), 20.0)]) + random.uniform(0, 0.2, (2, 4, 3000))
    scores = np.repeat(np.linspace(0.9, 0.1, 60), 50) + random.uniform(0, 0.005, (2, 3, 3000))
    raw = np.concatenate([boxes, scores], 1).astype(np.float32)
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[?, 7, 3000] images) => (float[?, 7, 3000] output0)'
        "{ output0 = Identity (images) }"
    )
    append_selection(model, 3, EvaluateSettings(), suppress=True)

    def under_the_limit():
        (output,) = ReferenceEvaluator(model, new_ops=[NonMaxSuppression]).run(None, {"images": raw})
        return [rows[rows[:, 4] > 0] for rows in output]

    assert all(len(rows) < 110 for rows in under_the_limit())
    tensorrt_graph.suppress_each_class_apart(model)
    assert unsupported(model) == []
    for rows, expected in zip(under_the_limit(), select(raw, 0.001, 0.7, 500, True, False), strict=True):
        assert len(rows) == 180
        np.testing.assert_allclose(rows, expected, atol=1e-3)


def test_the_engine_builder_can_find_the_head_that_it_keeps_out_of_int8(photos):
    body = tracing.trace(awake("yolov8n", photos), photos[:1], any_batch=False).graph
    mark_head(body)
    # How `onnx2engine` picks the head, and then its output convolutions and its Sigmoid.
    last = max(int(found[1]) for node in body.node if (found := re.search(r"/model\.(\d+)/", node.name)))
    head = [node for node in body.node if f"/model.{last}/" in node.name]
    assert sum(node.name.endswith(".2/Conv") for node in head) == 6
    assert sum(node.op_type == "Sigmoid" for node in head) == 1


def test_calibration_batches_are_full_and_hold_bytes(world):
    batches = list(CalibrationBatches(world.training[:5], Description([], [], FRAME, max_batch=4)))
    assert [(batch["img"].shape, batch["img"].dtype) for batch in batches] == [((4, 3, 64, 96), torch.uint8)] * 2
    assert all(batch["img"].is_contiguous() for batch in batches)


def test_ultralytics_reads_the_engine_header_and_a_bundle_drops_it(tmp_path):
    file, description = tmp_path / "model.engine", Description(["a", "ü"], [1, 2], FRAME, 4, gives_boxes=True)
    write_engine(file, description.metadata(), b"payload")
    assert Description.parse(read_header(file), file) == description
    assert bare_engine(file) == b"payload"
