"""Trains one job of a lab, and stores its model."""

from importlib.metadata import version
from pathlib import Path

import torch

from detlab.data.record import Dataset
from detlab.errors import InputError
from detlab.files import read_json, replacing, write_json
from detlab.models import stored
from detlab.models.build import build
from detlab.models.checkpoint import read_checkpoint
from detlab.models.detector import Detector
from detlab.models.model_card import FIRST_BATCH, GRADIENTS, HISTORY, ModelCard, Origin
from detlab.models.transfer import transfer
from detlab.stages import inputs, train
from detlab.stages.training_curve import curve_scorer
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study, Teacher
from detlab.tracking.runs.live import LiveRun
from detlab.train import resume
from detlab.train.progress import draw_batch
from detlab.train.trainer import Trainer
from detlab.train.versions import part_versions


def train_model(lab: Lab, study: Study, job: Job) -> None:
    dataset, origin = Dataset.load(lab.record), _origin(lab, study, job)
    if isinstance(job.run, Teacher) and job.run.is_checkpoint:
        given, card = read_checkpoint(lab.root / job.run.model)
        _store(lab, job, given, card.model_copy(update={"origin": origin}), None)
        return

    teacher = _teacher(lab, study, job)
    torch.manual_seed(job.seed)
    detector = build(job.run.architecture, len(dataset.classes), lab.root)
    if job.run.weights:
        origin.transferred = transfer(detector, job.run.weights, dataset.classes, lab.root)
        print(f"{job.label}  {origin.transferred}")
    validate = curve_scorer(dataset, lab.images(study.data), study.evaluate, job.run.train.image_size)
    trainer = Trainer(job, detector, teacher, dataset, lab.images(study.data), validate, lab.root)
    origin.hardware, origin.precision = str(trainer.hardware), trainer.hardware.precision
    folder = train.resume_folder(lab, study, job)
    if not trainer.leads:
        for _ in trainer.train(folder):
            pass
        return

    # Everything is loaded now, so what is stored under this key from here on was made by the code that it names.
    inputs.verify(lab, study, "train", job.name)
    with resume.claim(folder), LiveRun(lab, study, job, origin) as live:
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
            image_size=job.run.train.image_size,
            origin=origin,
        )
        _store(lab, job, trainer.optimizer.average, card, (trainer, folder / FIRST_BATCH))


def _origin(lab: Lab, study: Study, job: Job) -> Origin:
    libraries = ("detlab", "torch", "torchvision", "timm", "ultralytics-opencv-headless")
    return Origin(
        run=job.name,
        seed=job.seed,
        key=train.key(lab, study, job),
        data=inputs.content_digest(lab.record),
        code=inputs.describe(lab, study, "train", job.name)["code"],
        settings=job.run.model_dump(mode="json"),
        teacher=job.teacher,
        part_versions=part_versions(job.run),
        curve_protocol=study.evaluate.protocol,
        commit=lab.commit,
        versions={name: version(name) for name in libraries},
    )


def _teacher(lab: Lab, study: Study, job: Job) -> Detector | None:
    if job.teacher is None:
        return None
    lesson = train.lesson(lab, study, job.teacher)
    if lesson is None or lesson != read_json(lab.lessons / f"{job.name}.json"):
        raise InputError(f"{job.label}: its teacher '{job.teacher}' has not finished training. Run `dvc repro`.")
    return stored.load(lab.teachers / job.teacher, trust=True)[0]


def _store(lab: Lab, job: Job, detector: Detector, card: ModelCard, trained: tuple[Trainer, Path] | None) -> None:
    with replacing(lab.model(job)) as draft:
        draft.mkdir()
        stored.save(draft, detector, card, lab.root)
        write_json(draft / HISTORY, trained[0].history if trained else [])
        write_json(draft / GRADIENTS, trained[0].gradient_norms if trained else {})
        if trained:
            (draft / FIRST_BATCH).write_bytes(trained[1].read_bytes())
