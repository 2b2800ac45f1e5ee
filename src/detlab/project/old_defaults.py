"""Writes into a study of an earlier release the settings that keep its meaning, each with its reason."""

import io
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ruamel.yaml.comments import CommentedMap

from detlab.data.record import Dataset
from detlab.data.training_set import fingerprint
from detlab.errors import InputError
from detlab.files import write_text
from detlab.project.release_0_1 import old_distillation
from detlab.stages import curate, fetch
from detlab.study.lab import Lab
from detlab.study.reading import read_document, validate, yaml
from detlab.study.schema import RUN_SECTIONS, Study


class Setting(NamedTuple):
    place: tuple[str, ...]
    value: Any
    reason: str


_LATENCY = Setting(
    ("registry", "latency_figure"), "network_p50", "as in detlab 0.1.0; the default is now the p95 from image to boxes"
)
_COPIES = Setting(
    ("data", "keep_resaved_copies"), True, "as in detlab 0.1.0; by default, copies of validation images are now dropped"
)
_DISTILLATION = {
    "method": "the default method has changed",
    "normalize": "by default, the teacher's maps are now normalised",
    "teacher_size": "by default, a teacher now sees images at its own size",
}
_READ_OTHERWISE = "detlab 0.1.0 read the training data differently; remove this line to train on it as it is read now"


def _preview(lab: Lab, study: Study) -> str | None:
    """The fingerprint of the training set that this release makes."""
    try:
        dataset = curate.preview(lab, study)
    except InputError:
        return "refused"
    return fingerprint(dataset) if dataset else None


def _for_data(lab: Lab, study: Study) -> Iterator[Setting]:
    if study.data.source == "demo" or not lab.record.is_file():
        return
    trained_on = fingerprint(Dataset.load(lab.record))
    if (now := _preview(lab, study)) == trained_on:
        return
    with_copies = study.model_copy(update={"data": study.data.model_copy(update={"keep_resaved_copies": True})})
    if now is None or (then := _preview(lab, with_copies)) != now:
        yield _COPIES
    # Where the user has changed the data since the last run, the trainings were due in any case.
    if now is not None and then != trained_on and not fetch.pending(lab, study):
        for section in RUN_SECTIONS:
            for name, run in getattr(study, section).items():
                if not run.is_checkpoint:
                    yield Setting((section, name, "follow_data"), False, _READ_OTHERWISE)


def _for_students(document: CommentedMap) -> Iterator[Setting]:
    try:
        lacking = old_distillation(json.loads(json.dumps(document)))
    except (KeyError, TypeError, ValueError, AttributeError):
        return  # The study is faulty, and reading it says how.
    for name, settings in lacking.items():
        for key, value in settings.items():
            yield Setting(("students", name, "distill", key), value, f"as in detlab 0.1.0; {_DISTILLATION[key]}")


def _add(document: CommentedMap, setting: Setting) -> bool:
    section, (*parents, key) = document, setting.place
    for parent in parents:
        inner = section.setdefault(parent, CommentedMap())
        if inner.anchor.value:  # Other runs share it.
            section[parent] = inner = CommentedMap(inner.items())
        inner.fa.set_block_style()
        section = inner
    if is_new := key not in section:
        section.insert(0, key, setting.value, setting.reason)
    return is_new


def study_as_meant(lab: Lab) -> Study:
    """The lab's study, with the distillation of 0.1.0. Nothing is written."""
    document = read_document(lab.params)
    for setting in _for_students(document):
        _add(document, setting)
    return validate(Study, document, lab.params.name)


def write_old_defaults(lab: Lab, study: Study) -> None:
    document = read_document(lab.params)
    settings = [
        *([_LATENCY] if study.registry.max_latency_ms else []),
        *_for_data(lab, study),
        *_for_students(document),
    ]
    added = [setting for setting in settings if _add(document, setting)]
    for setting in added:
        print(f"params.yaml: added {'.'.join(setting.place)}: {setting.reason}.")
    if added:
        yaml().dump(document, text := io.StringIO())
        write_text(lab.params, text.getvalue())
