"""Everything that a deployment needs, in one folder."""

import shutil
from pathlib import Path

import onnx

from detlab.data.images import GREY
from detlab.deploy.benchmark.result import ExportResult
from detlab.deploy.destination import own_files
from detlab.deploy.metadata import INPUT, OUTPUT, Description
from detlab.files import path_digest, write_json
from detlab.study.evaluate import EvaluateSettings

FORMAT = 1
MANIFEST = "deployment.json"
_CONTENTS = ("model.onnx", "model.plan", "model.xml", "model.bin", "labels.txt", "triton")
_BACKENDS = {".onnx": "onnxruntime", ".plan": "tensorrt", ".xml": "openvino"}


def write_bundle(
    result: ExportResult, onnx_file: Path, built: Path, settings: EvaluateSettings, out: Path
) -> list[str]:
    """`built` is the file that was scored: the ONNX file itself, an OpenVINO model or an engine."""
    model = onnx.load(onnx_file)
    description = Description.parse({entry.key: entry.value for entry in model.metadata_props}, onnx_file)
    # A size that the graph leaves open reads as 0.
    shape = [dim.dim_value or -1 for dim in model.graph.output[0].type.tensor_type.shape.dim[1:]]
    with own_files(out, MANIFEST, _CONTENTS) as draft:
        served = [Path(shutil.copyfile(onnx_file, draft / "model.onnx"))]
        if built.suffix == ".engine":
            from detlab.deploy.runtimes.tensorrt_engine import bare_engine

            served = [draft / "model.plan"]
            served[0].write_bytes(bare_engine(built))
        elif built.suffix == ".xml":
            served = [Path(shutil.copy(built.with_suffix(suffix), draft)) for suffix in (".xml", ".bin")]
        labels = "".join(f"{' '.join(name.splitlines())}\n" for name in description.classes)
        (draft / "labels.txt").write_text(labels, encoding="utf-8")
        version = draft / "triton" / result.run / "1"
        version.mkdir(parents=True)
        for file in served:
            shutil.copy(file, version)
        config = triton_config(result.run, _BACKENDS[served[0].suffix], description, shape)
        (version.parent / "config.pbtxt").write_text(config)
        files = {path.name: path_digest(path) for path in sorted(draft.iterdir()) if path.is_file()}
        manifest = {"format": FORMAT, "serve": served[0].name, "sha256": files} | layout(description, shape, settings)
        write_json(draft / MANIFEST, manifest | {"measured": result.model_dump(mode="json", exclude={"file", "onnx"})})
        return sorted(path.name for path in draft.iterdir())


def layout(description: Description, output_shape: list[int], settings: EvaluateSettings) -> dict[str, object]:
    width, height = description.frame
    batch = -1 if description.max_batch > 1 else 1
    if description.gives_boxes:
        rows = "x1, y1, x2, y2, confidence, class index; best first; rows of confidence 0 are filling"
    else:
        rows = "along axis 1: centre x, centre y, width, height, then a probability for each class; apply NMS by class"
    return {
        "classes": description.classes,
        "class_ids": description.class_ids,
        "input": {"name": INPUT, "type": "float32", "shape": [batch, 3, height, width], "layout": "NCHW"},
        "max_batch": description.max_batch,
        "preprocessing": {
            "channels": "RGB",
            "resize": "bilinear, with no antialiasing, to fit the input while keeping the image's shape",
            "padding": "centred",
            "padding_value": GREY,
            "divide_by": 255,
        },
        "output": {
            "name": OUTPUT,
            "type": "float32",
            "shape": [batch, *output_shape],
            "layout": rows,
            "units": "pixels of the padded input: take off the padding, then divide by the resize's scale",
            "needs_nms": not description.gives_boxes,
        },
        "scored_with": settings.model_dump(mode="json", exclude={"test", "protocol"}),
    }


def triton_config(name: str, backend: str, description: Description, output_shape: list[int]) -> str:
    """With batching, Triton leaves the batch axis out of `dims`; without, it wants the whole shape."""
    batched = description.max_batch > 1
    axis = [] if batched else [1]
    width, height = description.frame
    lines = [
        f'name: "{name}"',
        f'backend: "{backend}"',
        f"max_batch_size: {description.max_batch if batched else 0}",
        f'input [{{ name: "{INPUT}" data_type: TYPE_FP32 dims: {[*axis, 3, height, width]} }}]',
        f'output [{{ name: "{OUTPUT}" data_type: TYPE_FP32 dims: {[*axis, *output_shape]} }}]',
        *(["dynamic_batching {}"] if batched else []),
    ]
    return "\n".join(lines) + "\n"
