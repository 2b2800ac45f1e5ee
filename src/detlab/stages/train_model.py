"""Trains one job of a lab, and stores its model."""

import shutil
from importlib.metadata import version
from pathlib import Path

import torch

from detlab.data.record import Dataset
from detlab.data.training_set import write_listing
from detlab.files import content_digest, read_json, replacing, value_digest, write_json
from detlab.models import stored
from detlab.models.build import build
from detlab.models.detector import Detector
from detlab.models.model_card import FIRST_BATCH, GRADIENTS, HISTORY, TRAINED_ON, ModelCard, Origin, TrainingInputs
from detlab.models.starting_weights import load_starting_weights
from detlab.stages import inputs
from detlab.stages.identity import BEGUN_WITH, STORED, Trainings
from detlab.stages.label_index import teacher_labels
from detlab.stages.model_store import ModelStore, contents_digest
from detlab.stages.parents import parent_of
from detlab.stages.recipe import given_size, source_of
from detlab.stages.training_curve import curve_scorer
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study
from detlab.tracking.runs.live import LiveRun
from detlab.train import resume
from detlab.train.progress import draw_batch
from detlab.train.trainer import Trainer
from detlab.train.versions import part_versions


def train_model(trainings: Trainings, job: Job, wanted: TrainingInputs, folder: Path) -> None:
    """`folder` holds the resume state."""
    lab, study = trainings.lab, trainings.study
    dataset, size = Dataset.load(lab.record), job.run.train.image_size
    origin = _origin(lab, study, job, wanted, dataset)
    if job.run.is_checkpoint:
        given, card = stored.load_finished(job.run, lab.root)
        size = given_size(job.run) or card.image_size
        _store(lab, job, given, card.model_copy(update={"origin": origin, "image_size": size}), None)
        return

    teacher = stored.load(lab.teachers / job.teacher, trust=True)[0] if job.teacher else None
    torch.manual_seed(job.seed)
    detector = build(job.run.architecture, len(dataset.classes), lab.root)
    parent = parent_of(lab, study, job)
    run = job.run.model_copy(update={"weights": str(trainings.model(parent))}) if parent else job.run
    origin.transferred, origin.backbone_revision = load_starting_weights(detector, run, dataset.classes, lab.root)
    if origin.transferred:
        print(f"{job.label}  {origin.transferred}")
    images = lab.images(study.data)
    validate = curve_scorer(dataset, images, study.evaluate, size)
    unlabelled = teacher_labels(lab, study.data, wanted.teacher) if wanted.teacher and wanted.unlabelled else None
    trainer = Trainer(job, detector, teacher, dataset, images, validate, lab.root, unlabelled)
    origin.hardware, origin.precision = str(trainer.hardware), trainer.hardware.precision
    if not trainer.leads:
        for _ in trainer.train(folder):
            pass
        return

    # Everything is loaded now, so what is stored under this key from here on was made by the code that it names.
    inputs.verify(lab, study, "train", job.name)
    with resume.claim(folder), LiveRun(lab, study, job, origin) as live:
        # A training that goes on after an upgrade counts as one of the release that began it.
        if not (folder / resume.STATE).exists() or not (folder / BEGUN_WITH).exists():
            write_json(folder / BEGUN_WITH, origin.part_versions)
        origin.part_versions = read_json(folder / BEGUN_WITH)
        first = next(trainer.loader.epoch(0))
        draw_batch(folder / FIRST_BATCH, trainer.objective.images(first), first)
        live.picture(folder / FIRST_BATCH)
        for row in trainer.train(folder):
            live.epoch(row)
        inputs.verify(lab, study, "train", job.name)
        card = ModelCard(
            architecture=job.run.architecture,
            classes=dataset.classes,
            class_ids=dataset.class_ids,
            image_size=size,
            origin=origin,
        )
        _store(lab, job, trainer.model, card, (trainer, folder / FIRST_BATCH))
        (folder / STORED).touch()


def _origin(lab: Lab, study: Study, job: Job, wanted: TrainingInputs, dataset: Dataset) -> Origin:
    libraries = ("detlab", "torch", "torchvision", "timm", "ultralytics-opencv-headless")
    return Origin(
        run=job.name,
        seed=job.seed,
        key=wanted.key,
        inputs=wanted,
        data=content_digest(lab.record),
        code=value_digest(source_of(job.run)),
        settings=job.run.model_dump(mode="json"),
        teacher=job.teacher,
        part_versions=part_versions(job.run),
        curve_protocol=study.evaluate.protocol_for(dataset.format),
        commit=lab.commit,
        versions={name: version(name) for name in libraries},
    )


def _store(lab: Lab, job: Job, detector: Detector, card: ModelCard, trained: tuple[Trainer, Path] | None) -> None:
    assert card.origin
    with replacing(lab.model(job)) as draft:
        if job.run.is_stored:  # With its plugin, and the list of images that it trained on.
            shutil.copytree(lab.root / job.run.model, draft, copy_function=shutil.copyfile)
            card.write(draft)
        else:
            stored.save(draft, detector, card, lab.root)
        write_json(draft / HISTORY, trained[0].history if trained else [])
        write_json(draft / GRADIENTS, trained[0].gradient_norms if trained else {})
        if trained:
            shutil.copyfile(trained[1], draft / FIRST_BATCH)
            write_listing(Dataset.load(lab.record), draft / TRAINED_ON, trained[0].unlabelled)
        saved = ModelCard.read(draft)
        saved.origin = card.origin.model_copy(update={"contents": contents_digest(draft)})
        saved.write(draft)
    ModelStore(lab).add(lab.model(job))
