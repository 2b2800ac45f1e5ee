"""A lab whose models are simulated: their detections are the ground truth with noise, scored by the real scorers."""

import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from detlab.data.curation.boxes import count
from detlab.data.curation.data_card import DataCard, Finding
from detlab.data.curation.splits import subset
from detlab.data.record import Dataset, Detections, Split
from detlab.data.sources.demo import generate
from detlab.files import write_json, write_text
from detlab.models.model_card import GRADIENTS, HISTORY, WEIGHTS, ModelCard, Origin
from detlab.score import examples
from detlab.score.evaluation import Evaluation
from detlab.score.result import RunResult
from detlab.selftest.stock import read_hashed
from detlab.stages import identity
from detlab.stages.evaluate import Scorer
from detlab.study.lab import Lab
from detlab.study.schema import Job, Study


def noisy(truth: Split, class_count: int, blur: float, seed: int, each: int = 3) -> Detections:
    """`each` guesses at every ground truth row, off by about `blur` of its size; one in five has a random class."""
    random = np.random.default_rng(seed)
    rows = np.repeat(np.arange(len(truth.boxes)), each)
    boxes = truth.boxes[rows] + random.normal(0, blur, (len(rows), 4)) * np.tile(truth.boxes[rows, 2:], 2)
    right = (random.random(len(rows)) < 0.8) & (truth.labels[rows] >= 0)
    labels = np.where(right, truth.labels[rows], random.integers(class_count, size=len(rows)))
    scores = random.random(len(rows)) * np.where(right & (np.arange(len(rows)) % each == 0), 1, 0.4)
    return Detections(truth.owners[rows], np.hstack([boxes[:, :2], boxes[:, 2:].clip(0.5)]), scores, labels)


def curate(lab: Lab, study: Study, classes: list[str] | None = None) -> None:
    """The demo's scenes, or the study's own folder with its `subset`."""
    if study.data.source == "demo":
        generate(lab.images(study.data), study.data.demo)
    dataset = subset(read_hashed(lab.images(study.data)), study.data.subset)
    record(lab, replace(dataset, classes=classes or dataset.classes))


def record(lab: Lab, dataset: Dataset) -> None:
    """What `curate` leaves, without FiftyOne."""
    dataset.save(lab.record)
    counts = {name: count(split) for name, split in dataset.splits.items()}
    case = f"{dataset.classes[0]}.jpg has one."
    finding = Finding(
        kind="empty-box",
        title="Boxes with no area",
        split="train",
        action="dropped",
        count=1,
        unit="boxes",
        examples=[case],
        images=[],
    )
    DataCard(
        format=dataset.format, read_counts=counts, kept_counts=counts, notes=[], findings=[finding], pictures=[]
    ).write(lab.curated)


def _train(lab: Lab, study: Study, job: Job, dataset: Dataset, blur: float) -> None:
    folder = lab.model(job)
    write_text(folder / WEIGHTS, job.label)
    epochs = range(1, job.run.train.epochs + 1)
    history = [
        {"epoch": n, "loss/box": blur + 2 / n, "loss/cls": 1 / n, "val/AP": 5 / blur * n / (n + 5)} for n in epochs
    ]
    write_json(folder / HISTORY, history)
    write_json(folder / GRADIENTS, {f"layer {depth}": blur * (1 + depth % 7) for depth in range(80)})
    origin = Origin(
        run=job.name,
        seed=job.seed,
        key=identity.key(lab, study, job),
        data="",
        code="",
        settings={},
        teacher=job.teacher,
    )
    size = job.run.train.image_size
    ModelCard(
        architecture=job.run.architecture,
        classes=dataset.classes,
        class_ids=dataset.class_ids,
        image_size=size,
        origin=origin,
    ).write(folder)


def finish(lab: Lab, study: Study, blur_of: Callable[[Job], float | None]) -> None:
    """Train and score each job that has a blur, in a curated lab."""
    dataset, scorer = Dataset.load(lab.record), Scorer(lab, study)
    val, protocol = dataset.splits["val"], study.evaluate.protocol_for(dataset.format)
    scorer.score([], lab.scores)
    for job in study.jobs:
        if (blur := blur_of(job)) is None:
            continue
        _train(lab, study, job, dataset, blur)
        seed, folder, shown = zlib.crc32(job.label.encode()), lab.scores / job.label, examples.choose(val)
        found, random = noisy(val, len(dataset.classes), blur, seed), np.random.default_rng(seed)
        evaluation = Evaluation.match(dataset, val, dataset.classes, found, protocol, found)
        scores = evaluation.all_scores()
        RunResult(
            key=scorer.key(job),
            name=job.name,
            seed=job.seed,
            teacher=job.teacher,
            protocol=protocol,
            val=scores,
            test=scores if job.name in study.evaluate.test else None,
            parameters=3_000_000,
            parameters_deployed=2_500_000,
            gflops=8.0,
            gflops_deployed=6.5,
            input_size=(job.run.train.image_size,) * 2,
        ).write(folder)
        examples.store_analysis(folder, evaluation, lab.images(study.data), study.evaluate)
        probes = {f"heat{place}": random.integers(256, size=(8, 8), dtype=np.uint8) for place in range(len(shown))}
        if job.run.is_on("dsg"):
            probes["channels"] = random.random((500, 3))
        np.savez(folder / examples.PROBES, **probes)
