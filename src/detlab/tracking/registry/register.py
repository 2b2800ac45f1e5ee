"""Registers the model that the report chose, once, as the challenger."""

import shutil
import tempfile
import warnings
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import detlab
from detlab.data.record import Dataset
from detlab.data.training_set import read_listing
from detlab.errors import InputError
from detlab.models.model_card import TRAINED_ON
from detlab.report.results import Results
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study
from detlab.tracking.registry.review import appoint, auto_promote, review
from detlab.tracking.registry.version_record import VersionRecord, model_identity
from detlab.tracking.registry.versions import (
    CHALLENGER,
    CHAMPION,
    RECORD,
    STORED_MODEL,
    Registry,
    Version,
)
from detlab.tracking.runs.contents import export_files, exports_of, origin_of

MODEL = "detlab.model"
"""The version's tag that holds its `model_identity`."""
LAST_CHOICE = "detlab.offered"
"""Followed by a study's name, the tag that holds the version which that study last made the challenger."""
# What the copy of detlab inside a version imports in order to predict.
_REQUIREMENTS = (
    *("filelock", "mlflow", "msgspec", "numpy", "opencv-python-headless", "pandas", "pillow", "platformdirs"),
    *("psutil", "pydantic", "ruamel.yaml", "safetensors", "timm", "torch", "torchvision", "tqdm"),
    *("imagecodecs", "tifffile", "ultralytics-opencv-headless"),
)


def register(lab: Lab, study: Study, results: Results, registry: Registry, run_ids: dict[str, str]) -> str:
    """Register `results.choice` unless a version holds its weights already, review it, and say what was done.

    `run_ids` holds each job's MLflow run, by its label.
    """
    if study.registry.first_champion and not registry.decisions():
        first = study.jobs_of(study.registry.first_champion)[0]
        appoint(registry, _version_of(lab, study, results, registry, first, run_ids, None).number)
    if results.choice is None:
        return "No model was registered, since each has an export that failed, or breaks a limit under `registry`."
    (job,) = (job for job in study.jobs_of(results.choice.run) if job.seed == results.choice.seed)
    last_choice = registry.tags.get(tag := f"{LAST_CHOICE}.{study.name}")
    version = _version_of(lab, study, results, registry, job, run_ids, last_choice)
    # Only a new choice moves the alias, so that it stays wherever a person has put it.
    if last_choice != version.number:
        registry.point(CHALLENGER, version.number)
        registry.client.set_registered_model_tag(registry.name, tag, version.number)
    reviewed = review(lab, study, registry)
    said = f"{job.label} is version {version.number} of '{registry.name}'."
    if reviewed.champion == version.number:
        return f"{said} It is the champion."
    if reviewed.challenger == version.number:
        if study.registry.auto_promote and auto_promote(registry, reviewed):
            return f"{said} It passed every check, and is now the champion."
        if reviewed.failed:
            said += f" It fails these checks: {', '.join(check.name for check in reviewed.failed)}."
    return f"{said} `detlab review` shows the challenger's card."


def _version_of(
    lab: Lab, study: Study, results: Results, registry: Registry, job: Job, run_ids: dict[str, str], last: str | None
) -> Version:
    """The job's version, made or brought up to date. `last` is the one that this study last made the challenger."""
    record = VersionRecord.of(lab, study, job, exports_of(results, job))
    registry.create()
    version = _find(registry, record.identity, last) or _create(lab, registry, job, record, run_ids[job.label])
    _update(lab, version, job, record)
    return version


def _find(registry: Registry, identity: str, last_choice: str | None) -> Version | None:
    """The version that holds this model. Release 0.1.0 could register one model twice: the one in use is preferred."""
    for number in registry.numbers("tags.`detlab.identity` LIKE '%'"):
        # Made by 0.1.0, which identified a version by its run's name and detlab's source too.
        if MODEL not in (version := registry.version(number)).tags:
            with suppress(InputError):
                version.tag(MODEL, model_identity(version.stored_model()))
    numbers = registry.numbers(f"tags.`{MODEL}` = '{identity}'")
    preferred = (last_choice, registry.aliases.get(CHAMPION), *numbers)
    return next((registry.version(number) for number in preferred if number and number in numbers), None)


def _create(lab: Lab, registry: Registry, job: Job, record: VersionRecord, run_id: str) -> Version:
    client, origin, place = registry.client, origin_of(lab, job), f"registered/{record.identity[:16]}"
    with tempfile.TemporaryDirectory(dir=lab.state) as scratch:
        package = _package(lab.model(job), Path(scratch))
        (package / TRAINED_ON).write_text("\n".join(_training_images(lab, job)), encoding="utf-8")
        (package / RECORD).write_text(record.model_dump_json(indent=1), encoding="utf-8")
        client.log_artifacts(run_id, str(package), place)
    lineage = {
        MODEL: record.identity,
        "detlab.dataset": origin.data,
        "detlab.code": origin.code,
        "detlab.commit": origin.commit,
    }
    source = f"{client.get_run(run_id).info.artifact_uri}/{place}"
    tags = {key: value for key, value in lineage.items() if value}
    return registry.version(client.create_model_version(registry.name, source, run_id, tags).version)


def _training_images(lab: Lab, job: Job) -> list[str]:
    """Their content hashes. A user's checkpoint lists none, and may have seen any of the lab's."""
    if (listing := lab.model(job) / TRAINED_ON).exists():
        return list(read_listing(listing))
    return Dataset.load(lab.record).splits["train"].digests


def _package(model: Path, scratch: Path) -> Path:
    """An MLflow model with no pickle. It includes detlab's source, which no package index could supply."""
    import mlflow.pyfunc

    from detlab.tracking import served

    # An example would be somebody's image, and MLflow would load the model to try it.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    mlflow.pyfunc.save_model(
        str(package := scratch / "package"),
        loader_module=served.__name__,
        data_path=str(shutil.copytree(model, scratch / Path(STORED_MODEL).name)),
        code_paths=[str(Path(detlab.__file__).parent)],
        signature=served.SIGNATURE,
        pip_requirements=[f"{name}=={metadata.version(name).partition('+')[0]}" for name in _REQUIREMENTS],
    )
    return package


def _update(lab: Lab, version: Version, job: Job, record: VersionRecord) -> None:
    """Names and scores can change. Exports and timings can come later, such as from a machine with the target's GPU."""
    version.tag("detlab.run", job.label)
    if job.teacher:
        version.tag("detlab.teacher", job.teacher)
    earlier = version.record()
    for row in record.exports:
        is_new = earlier is None or earlier.export(row.target) != row
        for name, path in export_files(lab, [row]).items():
            if is_new or not version.has(name):
                version.add(name, path)
    if earlier != record:
        version.write(RECORD, record.model_dump_json(indent=1))
