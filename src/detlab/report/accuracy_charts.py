"""Charts of what the models find, and at what cost."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from detlab.deploy.benchmark.result import ExportResult
from detlab.report import charts
from detlab.report.cells import PROTOCOL_NAMES
from detlab.report.charts import Figure
from detlab.report.findings import Findings, Scored
from detlab.report.results import Summary
from detlab.report.statistics import estimate
from detlab.score.error_analysis import RECALLS

MOST_CLASSES = 20
MOST_LABELS = 10
OTHER_RUNS = "#c4cad4"


def pareto_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """The places of the (latency, AP) points that no other is as fast and as accurate as, fastest first."""
    front: list[int] = []
    for place in sorted(range(len(points)), key=lambda place: (points[place][0], -points[place][1])):
        if not front or points[place][1] > points[front[-1]][1]:
            front.append(place)
    return front


class Point(NamedTuple):
    run: str
    cost: float
    AP: float
    group: str
    passed: bool = True


def _trade_off(points: list[Point], x: str, protocol: str, styles: charts.Styles) -> charts.Axes:
    """A colour for each run and a shape for each group. Names stand in the legend, where they cannot overlap."""
    axes = charts.new(x, f"AP ({PROTOCOL_NAMES[protocol]} protocol)")
    passed = [point for point in points if point.passed]
    front = [passed[at] for at in pareto_front([(point.cost, point.AP) for point in passed])]
    runs, groups = (list(dict.fromkeys(getattr(point, key) for point in points)) for key in ("run", "group"))
    # Among many runs, only those on the front are named, and no two in one colour.
    named = {styles[run]["color"]: run for run in (runs if len(runs) <= MOST_LABELS else [p.run for p in front])}
    colours = {run: colour for colour, run in named.items()}
    shapes = {group: charts.MARKERS[place % len(charts.MARKERS)] for place, group in enumerate(groups)}
    for point in points:
        colour, shape = colours.get(point.run, OTHER_RUNS), shapes[point.group] if point.passed else "x"
        axes.plot(point.cost, point.AP, shape, color=colour, markersize=6, zorder=2 + (point.run in colours))
    right = 1.15 * max(point.cost for point in points) or 1
    steps = [*front, *(last._replace(cost=right) for last in front[-1:])]
    (line,) = axes.step(
        [each.cost for each in steps], [each.AP for each in steps], charts.MUTED, where="post", lw=1, zorder=1
    )
    axes.margins(y=0.18)
    axes.set_xlim(0, right)
    charts.widen(axes)
    fills = colours | ({"other runs": OTHER_RUNS} if len(colours) < len(runs) else {})
    shapes |= {"failed its check": "x"} if len(passed) < len(points) else {}
    handles = [Patch(color=colour) for colour in fills.values()]
    marks = [Line2D([], [], marker=shape, ls="", color=charts.INK, mfc="none") for shape in shapes.values()]
    charts.legend(axes, [*handles, *marks, line], [*fills, *shapes, "Pareto front"])
    return axes


def latency(exports: list[ExportResult], place: int, protocol: str, styles: charts.Styles) -> Figure:
    """For the measured exports of one device: times on different hardware share no front."""
    points = [Point(each.run, each.p50_ms or 0, each.AP or 0, each.target, bool(each.passed)) for each in exports]
    axes = _trade_off(points, "Median latency of the network (ms)", protocol, styles)
    caption = (
        "The first seed, at batch 1. No export that passed is both faster and more accurate than one on the front."
    )
    return charts.finish(axes, f"latency-{place}", f"Accuracy against latency on {exports[0].device}", caption)


def operations(runs: list[Summary], protocol: str, styles: charts.Styles) -> Figure:
    points = [
        Point(run.name, run.gflops_deployed or 0, run.AP.mean, "lacks a seed" if run.missing else "mean over seeds")
        for run in runs
        if run.AP
    ]
    caption = "Every run, exported or not. Operations are only a rough guide to latency."
    axes = _trade_off(points, "GFLOPs, folded", protocol, styles)
    return charts.finish(axes, "operations", "Accuracy against operations", caption)


def _commonest(model: Scored, most: int = MOST_CLASSES) -> list[int]:
    objects = np.array([each.objects for each in model.errors.classes])
    return [label for label in np.argsort(-objects, kind="stable")[:most].tolist() if objects[label]]


def _shown(model: Scored, labels: list[int]) -> str:
    present = sum(each.objects > 0 for each in model.errors.classes)
    return f" The {len(labels)} commonest of {present} classes are shown." if len(labels) < present else ""


def _bar(values: list[float | None]) -> tuple[float, float | None]:
    spread = estimate(values)
    return (spread.mean, spread.sd) if spread else (0, None)


def by_class(findings: Findings, focus: list[Scored], styles: charts.Styles) -> Figure:
    labels, names = _commonest(focus[0]), list(focus[0].result.per_class)
    series = {
        model.result.name: [
            _bar([seed.result.per_class[names[label]] for seed in findings.models_of(model.result.name)])
            for label in labels
        ]
        for model in focus
    }
    x = f"AP ({PROTOCOL_NAMES[findings.protocol]} protocol)"
    axes = charts.bars([names[label] for label in labels], series, x, styles=styles)
    caption = f"Mean and standard deviation over seeds, commonest class first.{_shown(focus[0], labels)}"
    return charts.finish(axes, "classes", "AP by class", caption)


def by_size(findings: Findings, focus: list[Scored], styles: charts.Styles) -> list[Figure]:
    if not (sizes := focus[0].errors.sizes):
        return []

    def ap50(model: Scored, label: str) -> float | None:
        return next((size.AP50 for size in model.errors.sizes if size.label == label), None)

    series = {
        name: [_bar([ap50(seed, size.label) for seed in findings.models_of(name)]) for size in sizes]
        for name in (model.result.name for model in focus)
    }
    axes = charts.bars([size.label for size in sizes], series, "AP50", styles=styles)
    caption = (
        "Mean and standard deviation over seeds. A size is the square root of a box's area in the original image. "
        f"The bins hold {', '.join(f'{size.objects:,}' for size in sizes)} objects."
    )
    return [charts.finish(axes, "sizes", "AP50 by object size", caption)]


def precision_recall(model: Scored, classes: list[str]) -> Figure:
    axes = charts.new("Recall", "Precision")
    labels, curves = _commonest(model, len(charts.COLOURS)), [each.precision for each in model.errors.classes]
    handles = [
        axes.plot(100 * RECALLS, curves[label], lw=1, **charts.line_style(place))[0]
        for place, label in enumerate(labels)
    ]
    handles += axes.plot(100 * RECALLS, np.mean([curve for curve in curves if curve], 0), color=charts.INK, lw=2.4)
    axes.set(xlim=(0, 100), ylim=(0, 102))
    charts.legend(axes, handles, [*(classes[label] for label in labels), "all classes"])
    caption = f"In percent, with COCO's matching at IoU 0.5.{_shown(model, labels)}"
    return charts.finish(axes, f"precision-recall-{model.result.name}", f"Precision and recall: {model.label}", caption)


def confusion(model: Scored, classes: list[str]) -> Figure:
    labels = _commonest(model)
    others = {label for cell in model.errors.confusion for label in cell[:2]} - {*labels, len(classes)}
    names = [*(classes[label] for label in labels), *["other classes"] * bool(others), "background"]
    places = {label: place for place, label in enumerate(labels)} | {len(classes): len(names) - 1}
    counts = np.zeros((len(names), len(names)), int)
    for true, detected, count in model.errors.confusion:
        counts[places.get(true, len(labels)), places.get(detected, len(labels))] += count
    shares = counts / counts.sum(1, keepdims=True).clip(1)

    axes = charts.new("Detected as", "Ground truth", 5.0)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none", aspect="auto")
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 0.55 else charts.INK
        size = 7.5 if len(names) <= 12 else 4.5
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=size)
    ticks = [charts.short(name, 16) for name in names]
    axes.set_xticks(range(len(names)), ticks, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)
    axes.set_yticks(range(len(names)), ticks, fontsize=8)
    axes.grid(False)
    caption = (
        "Counts at each class's best threshold, with COCO's matching at IoU 0.5, shaded by share of the row. The last "
        f"column holds missed objects, and the last row false alarms.{_shown(model, labels)}"
    )
    return charts.finish(axes, f"confusion-{model.result.name}", f"Confusion: {model.label}", caption)
