"""Everything that a deployment needs, in one folder."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detlab.data.images import GREY, PIXEL_RULE
from detlab.deploy.benchmark.result import ExportResult
from detlab.deploy.destination import Destination
from detlab.deploy.metadata import INPUT, OUTPUT, Description
from detlab.deploy.runtimes import get_runtime, runtime_of
from detlab.errors import InputError, refuse_newer
from detlab.files import path_digest, read_json, write_json
from detlab.models.model_card import TRAINED_ON
from detlab.score.thresholds import OperatingPoint
from detlab.study.evaluate import EvaluateSettings

FORMAT = 1
MANIFEST = "deployment.json"
_NAMES = (MANIFEST, "model.onnx", "model.plan", "model.xml", "model.bin", "labels.txt", TRAINED_ON, "triton")


@dataclass(frozen=True)
class Bundle:
    """What prediction needs from a bundle."""

    model: Path
    scored_with: dict[str, Any]
    """The study's `evaluate` settings."""
    operating_point: OperatingPoint | None

    @classmethod
    def read(cls, folder: Path) -> "Bundle | None":
        """None for a path that is not a bundle."""
        if not (folder / MANIFEST).is_file():
            return None
        try:
            manifest = read_json(folder / MANIFEST)
            refuse_newer(manifest["format"], FORMAT, folder)
            # An engine for Triton has lost the header that detlab loads it by.
            served = "model.onnx" if manifest["serve"] == "model.plan" else manifest["serve"]
            point = manifest.get("operating_point")
            return cls(folder / served, dict(manifest["scored_with"]), point and OperatingPoint.model_validate(point))
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder / MANIFEST} is not a bundle's: {error!r}. Run `detlab bundle` again.") from None


def write_bundle(
    result: ExportResult,
    onnx_file: Path,
    built: Path,
    settings: EvaluateSettings,
    out: Path,
    datasets: Iterable[Path] = (),
) -> list[str]:
    """Write a bundle into `out`, which may not lie in one of `datasets`, and give the names in it.

    `built` is the file that was scored: the ONNX file itself, an OpenVINO model or an engine.
    """
    import onnx

    model = onnx.load(onnx_file)
    description = Description.parse({entry.key: entry.value for entry in model.metadata_props}, onnx_file)
    # A size that the graph leaves open reads as 0.
    shape = [dim.dim_value or -1 for dim in model.graph.output[0].type.tensor_type.shape.dim[1:]]
    # Triton's repository may hold other models, which stay.
    wanted = [f"triton/{result.run}" if name == "triton" else name for name in _NAMES]
    with Destination(out, "bundle", _NAMES).writing(wanted, datasets=datasets) as draft:
        shutil.copyfile(onnx_file, draft / "model.onnx")
        runtime = get_runtime(runtime_of(built))
        served = runtime.copy_for_serving(built, draft)
        if (trained_on := onnx_file.with_name(TRAINED_ON)).is_file():
            shutil.copyfile(trained_on, draft / TRAINED_ON)
        labels = "".join(f"{' '.join(name.splitlines())}\n" for name in description.classes)
        (draft / "labels.txt").write_text(labels, encoding="utf-8")
        version = draft / "triton" / result.run / "1"
        version.mkdir(parents=True)
        for file in served:
            shutil.copy(file, version)
        config = triton_config(result.run, runtime.name, description, shape)
        (version.parent / "config.pbtxt").write_text(config)
        files = {path.name: path_digest(path) for path in sorted(draft.iterdir()) if path.is_file()}
        manifest = {"format": FORMAT, "serve": served[0].name, "sha256": files} | layout(description, shape, settings)
        measured = result.model_dump(mode="json", exclude={"file", "onnx"})
        point = measured.pop("operating_point")
        write_json(draft / MANIFEST, manifest | {"operating_point": point, "measured": measured})
        return sorted(path.name for path in draft.iterdir())


def layout(description: Description, output_shape: list[int], settings: EvaluateSettings) -> dict[str, object]:
    width, height = description.frame
    batch = -1 if description.max_batch > 1 else 1
    if description.gives_boxes:
        rows = "x1, y1, x2, y2, confidence, class index; best first; rows of confidence 0 are padding"
    else:
        rows = "along axis 1: centre x, centre y, width, height, then a probability for each class"
        rows += "; give each box its most probable class, then apply NMS by class"
    return {
        "classes": description.classes,
        "class_ids": description.class_ids,
        "input": {"name": INPUT, "type": "float32", "shape": [batch, 3, height, width], "layout": "NCHW"},
        "max_batch": description.max_batch,
        "preprocessing": {
            "channels": "RGB",
            "pixels": PIXEL_RULE,
            "resize": "letterbox: bilinear, with no antialiasing, to fit the input while keeping the image's shape",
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
