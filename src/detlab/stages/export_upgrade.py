"""Files the exports and measurements of a lab from 0.1.0 under today's keys, where they were current under its own."""

import math
from pathlib import Path
from typing import Any

from detlab.deploy.benchmark.records import EXPORT, MEASUREMENT, Record, editing
from detlab.deploy.benchmark.result import ExportFacts
from detlab.deploy.runtimes import form_of
from detlab.files import SEAL, content_digest, is_intact, read_keyed, value_digest, write_json
from detlab.models.model_card import CARD, WEIGHTS
from detlab.stages import export
from detlab.stages.target_exports import TargetExport, target_exports
from detlab.study.lab import Lab
from detlab.study.schema import Study

# What 0.1.0's keys held: the hashes of its source files, and these settings.
_EXPORT_CODE = "0fbb5f449814c400a43dc40624dfa79f084a27288801c92bd2ea2233288f44f8"
_MEASURING_CODE = "321758f0ebefa7f8f62511a023b658d53ecef54840435d7081b3735f43f591b2"
_SCORING = {"protocol", "confidence", "iou", "max_detections", "slice", "slice_overlap"}
_FORM = ("kind", "precision", "frame", "max_batch", "nms", "calibration_images")
_TARGET: dict[str, Any] = {
    **dict.fromkeys(("runtime", "precision", "device", "input", "max_batch", "nms", "calibration_images"), True),
    "timing": {"batches", "runs", "warmup", "pause_ms", "threads", "confidence"},
}
_OLD_SEAL = "sealed by 0.1.0"
"""In an upgraded export's `setup`: 0.1.0 keyed a measurement on it."""


def upgrade_records(lab: Lab, study: Study) -> None:
    """It needs record.npz and each model.json as 0.1.0 left them. A second call changes nothing."""
    if not lab.record.is_file():
        return
    data, packed = [_EXPORT_CODE, content_digest(lab.record)], lab.exports / export.VALIDATION
    if _read(packed / export.PACKED, [data, export.packing(study)]):
        with editing(packed) as draft:
            write_json(draft / export.PACKED, {"key": export.packing_key(lab, study)})
    for one in export.exports(lab, study):
        if (lab.model(one.job) / WEIGHTS).is_file():
            _upgrade_export(one, data)
    for name in study.targets:
        for entry in target_exports(lab, study, name):
            _upgrade_measurement(entry)


def _read(path: Path, key: list[Any]) -> Any:
    stored = read_keyed(path, value_digest(key))
    return stored if stored and is_intact(path.parent) else None


def _upgrade_export(one: export.Export, data: list[str]) -> None:
    model = [content_digest(one.lab.model(one.job) / name) for name in (WEIGHTS, CARD)]
    form = {name: getattr(one.form, name) for name in _FORM}
    old = _read(one.folder / EXPORT, [data, model, form, one.study.evaluate.model_dump(mode="json", include=_SCORING)])
    if old is None or _too_wide_for_tensorrt(one):
        return
    record = Record(
        key=one.key,
        facts=ExportFacts(input=old["frame"], **{name: old[name] for name in ("problems", "notes", "not_in_tensorrt")}),
        scores_key=export.scores_key(one.lab, one.study),
        scores=ExportFacts(reference_AP=old["reference_AP"]),
        contents=one.contents(one.folder),
        setup={_OLD_SEAL: (one.folder / SEAL).read_text()},
    )
    with editing(one.folder) as draft:
        record.write(draft / EXPORT)


def _too_wide_for_tensorrt(one: export.Export) -> bool:
    """From 1,280 pixels, 0.1.0 gave YOLO-DS a pooling window from which no engine can be built."""
    if not any(target.runtime == "tensorrt" and form_of(target) == one.form for target in one.study.targets.values()):
        return False
    import onnx

    pools = (node for node in onnx.load(one.file).graph.node if node.op_type == "MaxPool")
    windows = (attribute.ints for node in pools for attribute in node.attribute if attribute.name == "kernel_shape")
    return any(math.prod(window) >= 100_000 for window in windows)


def _upgrade_measurement(entry: TargetExport) -> None:
    if (exported := entry.export.record) is None or _OLD_SEAL not in exported.setup:
        return
    target = entry.target.model_dump(mode="json", include=_TARGET)
    old = _read(entry.folder / MEASUREMENT, [_MEASURING_CODE, exported.setup[_OLD_SEAL], target])
    # One that was never timed had failed, and is tried again.
    if old is None or old["timed"] is None:
        return
    proof, conditions = old["proof"], old["timed"]["conditions"]
    facts = ExportFacts(**old["timed"], **{name: proof[name] for name in ("layers", "built_precision", "problems")})
    setup = {name: conditions[name] for name in ("hardware", "driver", "versions", "threads")}
    record = Record(
        key=entry.key,
        facts=facts,
        scores_key=export.scores_key(entry.lab, entry.study),
        scores=ExportFacts(AP=proof["AP"], AP50=proof["AP50"]),
        setup=setup | {"images": export.validation_digests(entry.lab)[0]},
    )
    if version := conditions["versions"].get("tensorrt"):
        from detlab.deploy.runtimes.tensorrt_engine import is_strongly_typed, read_header

        # Its decoding was INT8 or FP16, so neither the engine nor its figures are kept.
        if entry.target.precision == "int8" and is_strongly_typed(version):
            return
        # Its NMS saw 5,000 candidates for all classes together or, without NMS, it was not replayed.
        record.repeat = read_header(entry.file)["end2end"] == "True"
        if record.repeat and not entry.target.nms and entry.target.max_batch == 1:
            record.facts.notes.append("It was timed by detlab 0.1.0, without the CUDA-graph replay that others get.")
    with editing(entry.folder) as draft:
        record.write(draft / MEASUREMENT)
