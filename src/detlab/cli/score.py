"""Scores any detector's output against the truth.

Example: detlab score --truth VisDrone2019-DET-val --detections results/ --protocol visdrone
"""

import argparse
import sys
from pathlib import Path
from typing import Any

JSON = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--truth", type=Path, required=True, help="a VisDrone split folder, or a COCO JSON file")
    parser.add_argument(
        "--detections", type=Path, required=True, help="a folder of VisDrone text files, or a COCO results file"
    )
    parser.add_argument(
        "--protocol", choices=["visdrone", "coco", "ultralytics"], help="by default the one of the truth's format"
    )


def run(args: argparse.Namespace) -> dict[str, Any]:
    from detlab.data.formats import read_truth
    from detlab.data.result_files import read_results
    from detlab.score.protocols import default_protocol, score

    dataset = read_truth(args.truth)
    truth, protocol = dataset.splits["val"], args.protocol or default_protocol(dataset.format)
    detections, missing = read_results(args.detections, truth, dataset.class_ids)
    if missing:
        print(
            f"{len(missing)} of {len(truth)} images have no file in {args.detections}, and count as having no "
            f"detections: {', '.join(missing[:5])}{' …' * (len(missing) > 5)}",
            file=sys.stderr,
        )
    scores = score(truth, detections, dataset.classes, protocol, dataset.format)
    if not args.json:
        print(f"{len(detections.scores):,} detections on {len(truth):,} images, {protocol} protocol, in percent")
        width = max(map(len, [*scores.summary, *scores.per_class]))
        for title, figures in (("", scores.summary), ("\nAP by class", scores.per_class)):
            print(title)
            for name, value in figures.items():
                print(f"  {name:{width}}  {'–' if value is None else f'{value:.2f}':>6}")
        print("", *scores.notes, sep="\n")
    return {"protocol": protocol, **scores.summary, **scores.model_dump(exclude={"summary"}), "missing": missing}
