"""Registers the study's best model, once, as the challenger."""

import shutil
import tempfile
import warnings
from importlib import metadata
from pathlib import Path

import detlab
from detlab.data.record import Dataset
from detlab.report.results import Results
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study
from detlab.tracking.registry.candidate import best_candidate
from detlab.tracking.registry.review import promote_unasked, review
from detlab.tracking.registry.version_record import VersionRecord
from detlab.tracking.registry.versions import CHALLENGER, EVIDENCE, STORED_MODEL, TRAINED_ON, Registry, Version
from detlab.tracking.runs.contents import export_files, origin_of
from detlab.tracking.runs.ledger import IDENTITY

OFFERED = "detlab.offered"
"""With a study's name, the tag that holds the version which it last made the challenger."""
# What the copy of detlab inside a version imports in order to predict.
_REQUIREMENTS = (
    *("filelock", "mlflow", "msgspec", "numpy", "opencv-python-headless", "pandas", "pillow", "platformdirs"),
    *("psutil", "pydantic", "ruamel.yaml", "safetensors", "timm", "torch", "torchvision", "tqdm"),
    "ultralytics-opencv-headless",
)


def register(lab: Lab, study: Study, results: Results, registry: Registry, run_ids: dict[str, str]) -> str:
    """Says what was done. `run_ids` holds each job's MLflow run, by its label."""
    dataset = Dataset.load(lab.record)
    evidence = best_candidate(lab, study, results, dataset)
    if evidence is None:
        return "No model passes its exports' checks within the limits under `registry`, so none was registered."
    job = study.jobs_of(evidence.run)[0]
    registry.create()
    known = registry.numbers(f"tags.`{IDENTITY}` = '{evidence.identity}'")
    version = registry.version(known[0]) if known else _register(lab, registry, job, evidence, dataset, run_ids)
    _update(lab, version, evidence)
    # Only a new choice moves the alias, so that it stays wherever a person has put it.
    if registry.tags.get(tag := f"{OFFERED}.{study.name}") != version.number:
        registry.point(CHALLENGER, version.number)
        registry.client.set_registered_model_tag(registry.name, tag, version.number)
    reviewed = review(lab, study, registry)
    said = f"{job.label} is version {version.number} of '{registry.name}'."
    if study.registry.auto_promote and reviewed.challenger == version.number and promote_unasked(registry, reviewed):
        return f"{said} It passed every gate, and is now the champion."
    return f"{said} `detlab review` shows the challenger's card."


def _register(
    lab: Lab, registry: Registry, job: Job, evidence: VersionRecord, dataset: Dataset, run_ids: dict[str, str]
) -> Version:
    client, run_id, origin = registry.client, run_ids[job.label], origin_of(lab, job)
    place = f"registered/{evidence.identity[:16]}"
    with tempfile.TemporaryDirectory(dir=lab.state) as scratch:
        package = _package(lab.model(job), Path(scratch))
        (package / TRAINED_ON).write_text("\n".join(dataset.splits["train"].digests), encoding="utf-8")
        (package / EVIDENCE).write_text(evidence.model_dump_json(indent=1), encoding="utf-8")
        client.log_artifacts(run_id, str(package), place)
    lineage = {
        IDENTITY: evidence.identity,
        "detlab.run": job.label,
        "detlab.teacher": job.teacher,
        "detlab.dataset": origin.data,
        "detlab.code": origin.code,
        "detlab.commit": origin.commit,
    }
    source = f"{client.get_run(run_id).info.artifact_uri}/{place}"
    tags = {key: value for key, value in lineage.items() if value}
    return registry.version(client.create_model_version(registry.name, source, run_id, tags).version)


def _package(model: Path, scratch: Path) -> Path:
    """An MLflow model with no pickle. It carries detlab's source, which no package index could supply."""
    import mlflow.pyfunc

    from detlab.tracking.registry import served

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


def _update(lab: Lab, version: Version, evidence: VersionRecord) -> None:
    """Exports and timings can come later, such as from a machine that has the target's GPU."""
    earlier = version.evidence()
    for row in evidence.exports:
        is_new = earlier is None or earlier.export(row.target) != row
        for name, path in export_files(lab, [row]).items():
            if is_new or not version.has(name):
                version.add(name, path)
    if earlier != evidence:
        version.write(EVIDENCE, evidence.model_dump_json(indent=1))
