"""Score any detector's result files against the ground truth.

Example: detlab score --truth VisDrone2019-DET-val --detections results/ --protocol visdrone
With YOLO labels: detlab score --truth aquarium --split test --detections found/coco.json
"""

import argparse
import sys
from pathlib import Path
from typing import Any

JSON = True


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that `eval` has too."""
    add = parser.add_argument
    add("--split", choices=["train", "val", "test"], help="by default val, or the dataset's only split")
    add("--protocol", choices=["visdrone", "coco", "ultralytics"], help="by default visdrone on its format, else coco")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--truth", required=True, help="a dataset, one split's folder, or a COCO JSON file")
    add("--detections", type=Path, required=True, help="a folder of VisDrone text files, or a COCO results file")
    add_scoring_arguments(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from detlab.data.formats import read_split
    from detlab.data.result_files import read_results, result_classes
    from detlab.errors import InputError
    from detlab.score.evaluation import Evaluation
    from detlab.study.evaluate import default_protocol

    dataset, _ = read_split(args.truth, args.split)
    truth, protocol = dataset.splits["val"], args.protocol or default_protocol(dataset.format)
    classes = result_classes(args.detections) or dict(zip(dataset.class_ids, dataset.classes, strict=True))
    detections, missing = read_results(args.detections, truth, list(classes))
    if missing:
        print(
            f"{len(missing)} of {len(truth)} images have no file in {args.detections}, and count as having no "
            f"detections: {', '.join(missing[:5])}{' …' * (len(missing) > 5)}",
            file=sys.stderr,
        )
    scores = Evaluation.match(dataset, truth, list(classes.values()), detections, protocol).scores()
    if scores.not_scored:
        raise InputError(f"{args.detections} cannot be scored: {scores.not_scored}.")
    if not args.json:
        print(f"{len(detections.scores):,} detections on {len(truth):,} images, {protocol} protocol, in percent")
        width = max(map(len, [*scores.summary, *scores.per_class]))
        for title, figures in (("", scores.summary), ("\nAP by class", scores.per_class)):
            print(title)
            for name, value in figures.items():
                print(f"  {name:{width}}  {'–' if value is None else f'{value:.2f}':>6}")
    for note in scores.notes:
        print(f"\n{note}")
    return {"protocol": protocol, **scores.summary, **scores.model_dump(exclude={"summary"}), "missing": missing}
