"""Score any models on any dataset, and compare each with the first. Needs no lab.

Example: detlab eval best.pt bundle @champion --data aquarium --split test
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from detlab.cli.predict import MODEL_HELP, add_detection_arguments
from detlab.cli.score import add_scoring_arguments

if TYPE_CHECKING:
    from detlab.project.compare import EvalResult

JSON = True


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=MODEL_HELP)
    add("--data", required=True, metavar="PATH", help="a dataset in any format that detlab reads")
    add_scoring_arguments(parser)
    add("--no-latency", action="store_true", help="do not time the models; one model alone is never timed")
    add_detection_arguments(parser)


def run(args: Namespace) -> dict[str, Any]:
    from detlab.data.formats import read_split
    from detlab.errors import InputError
    from detlab.loading import detection_settings
    from detlab.project.compare import GivenModel, ModelComparer

    names = ("protocol", "iou", "max_detections", "slice", "slice_overlap")
    settings = detection_settings(args.size, **{name: getattr(args, name) for name in names})
    models = [GivenModel.find(name, args.device, args.size, args.trust) for name in args.models]
    dataset, images = read_split(args.data, args.split)
    if images is None:
        raise InputError(f"{args.data} holds labels without their images. Give the dataset's folder.")
    comparison = ModelComparer(dataset, images, settings).compare(models, timed=len(models) > 1 and not args.no_latency)
    if not args.json:
        _print(comparison, len(dataset.classes))
    return comparison.model_dump(mode="json")


def _print(comparison: "EvalResult", class_count: int) -> None:
    def figure(value: float | None) -> str:
        return "–" if value is None else f"{value:.2f}"

    rows = [["Model", "AP", "AP50", "Input", "MB", "Network ms", "End to end ms", "Runs on"]]
    for model in comparison.models:
        latencies = map(figure, (model.p50_ms, model.end_to_end_p50_ms))
        size, place = "{}×{}".format(*model.input), f"{model.runtime}, {model.device}"
        rows.append([model.name, figure(model.AP), figure(model.AP50), size, figure(model.size_mb), *latencies, place])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    print(f"{comparison.images:,} images, {comparison.protocol} protocol, scores in percent\n")
    for name, *cells in rows:
        print(name.ljust(first), *map(str.rjust, cells, widths), sep="  ")
    if len(comparison.models) > 1:
        shared = len(comparison.compared_classes)
        scope = f", on the {shared} of {class_count} classes that all have" * (shared < class_count)
        print(f"\nAP against {comparison.baseline}{scope}, with a 95% interval over images")
        for each in comparison.differences:
            verdict = each["obstacle"] or "[{low:+.2f}, {high:+.2f}]  {verdict}".format(**each)
            print(f"{each['name']:{first}}  {each['mean']:+.2f}  {verdict}")
        if not comparison.differences:
            print("Nothing to compare: no two scored models share a class that has objects here.")
    if notes := [f"{model.name}: {note}" for model in comparison.models for note in model.notes]:
        print("", *notes, sep="\n")
