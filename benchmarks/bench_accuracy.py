"""Whether speed costs accuracy: both trainers on the scenes and recipe of `demo-papers`, three seeds, one scorer."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import Entry
from detlab.data.sources.demo import generate
from detlab.selftest.epoch_time import apart
from detlab.selftest.stock import read_hashed, stock_trainer, yolo_copy
from detlab.study.presets import presets
from detlab.study.reading import read_study
from detlab.study.schema import Job, Run

DEMO = read_study(presets()["demo-papers"])
RUN = Run(model="yolo11n", train=DEMO.train)


def final_ap(seed: int, scratch: Path, peer: bool) -> float:
    import torch

    from detlab.models.build import build
    from detlab.stages.training_curve import curve_scorer
    from detlab.train.trainer import Trainer

    dataset = read_hashed(scratch / "scenes")
    torch.manual_seed(seed)
    detector = build(RUN.architecture, len(dataset.classes))
    if peer:
        stock = stock_trainer(RUN.model, scratch / "yolo/data.yaml", RUN.train, scratch, seed=seed)
        stock.train()
        detector.network.load_state_dict(stock.ema.ema.state_dict())
    trainer = Trainer(Job(RUN.model, seed, RUN), detector, None, dataset, scratch / "scenes")
    if not peer:
        list(trainer.train(scratch / f"resume-{seed}"))
    return curve_scorer(dataset, scratch / "scenes", DEMO.evaluate, RUN.train.image_size)(trainer.model)["val/AP"]


def run(scratch: Path) -> Iterator[Entry]:
    generate(scratch / "scenes", DEMO.data.demo)
    yolo_copy(scratch / "scenes", scratch / "yolo")
    for seed in range(3):
        for name in ("detlab", "ultralytics"):
            yield Entry(f"accuracy/seed-{seed}/{name}", apart(final_ap, seed, scratch, name != "detlab"), None, "AP")
