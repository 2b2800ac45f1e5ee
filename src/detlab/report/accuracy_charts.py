"""Charts of what the models find, and at what cost."""

from collections.abc import Sequence

import numpy as np

from detlab.deploy.result import ExportResult
from detlab.report import charts
from detlab.report.cells import PROTOCOL_NAMES
from detlab.report.charts import Figure
from detlab.report.evidence import Evidence, Scored
from detlab.report.statistics import estimate
from detlab.score.diagnosis import RECALLS

MOST_CLASSES = 20


def pareto_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """The places of the (latency, AP) points that no other is as fast and as accurate as, fastest first."""
    front: list[int] = []
    for place in sorted(range(len(points)), key=lambda place: (points[place][0], -points[place][1])):
        if not front or points[place][1] > points[front[-1]][1]:
            front.append(place)
    return front


def latency(exports: list[ExportResult], place: int, protocol: str) -> Figure:
    """For the measured exports of one device: times on different hardware share no front."""
    axes = charts.new("Median latency of the network (ms)", f"AP ({PROTOCOL_NAMES[protocol]} protocol)")
    points = [(export.p50_ms or 0, export.AP or 0) for export in exports]
    passed = [at for at, export in enumerate(exports) if export.passed]
    front = [passed[at] for at in pareto_front([points[at] for at in passed])]
    targets = list(dict.fromkeys(export.target for export in exports))
    handles = axes.step(
        [points[at][0] for at in front], [points[at][1] for at in front], charts.MUTED, where="post", lw=1
    )
    marks = {}
    for at, export in enumerate(exports):
        colour = charts.line_style(targets.index(export.target))["color"]
        label = export.target if export.passed else f"{export.target}, failed"
        (marks[label],) = axes.plot(*points[at], "o" if export.passed else "x", color=colour, markersize=6)
        if at in front or len(exports) <= 12:
            axes.annotate(
                charts.short(export.run), points[at], (0, 7), textcoords="offset points", ha="center", fontsize=8
            )
    axes.margins(0.18)
    axes.set_xlim(left=0, right=1.15 * max(time for time, _ in points) or None)
    charts.legend(axes, [*handles, *marks.values()], ["Pareto front", *marks])
    caption = "Batch 1. No export that passed its check is both faster and more accurate than one on the front."
    return charts.finish(axes, f"latency-{place}", f"Accuracy against latency on {exports[0].device}", caption)


def _commonest(model: Scored, most: int = MOST_CLASSES) -> list[int]:
    objects = np.array([each.objects for each in model.diagnosis.classes])
    return [label for label in np.argsort(-objects, kind="stable")[:most].tolist() if objects[label]]


def _shown(model: Scored, labels: list[int]) -> str:
    present = sum(each.objects > 0 for each in model.diagnosis.classes)
    return f" The {len(labels)} commonest of {present} classes are shown." if len(labels) < present else ""


def _bar(values: list[float | None]) -> tuple[float, float | None]:
    spread = estimate(values)
    return (spread.mean, spread.sd) if spread else (0, None)


def by_class(evidence: Evidence, focus: list[Scored]) -> Figure:
    labels, names = _commonest(focus[0]), list(focus[0].result.per_class)
    series = {
        model.result.name: [
            _bar([seed.result.per_class[names[label]] for seed in evidence.models_of(model.result.name)])
            for label in labels
        ]
        for model in focus
    }
    axes = charts.bars([names[label] for label in labels], series, f"AP ({PROTOCOL_NAMES[evidence.protocol]} protocol)")
    caption = f"Mean and standard deviation over seeds, commonest class first.{_shown(focus[0], labels)}"
    return charts.finish(axes, "classes", "AP by class", caption)


def by_size(evidence: Evidence, focus: list[Scored]) -> Figure:
    sizes = {"APs": "small", "APm": "medium", "APl": "large"}
    known = focus[0].result.val["coco"].summary
    series = {
        model.result.name: [
            _bar([seed.result.val["coco"].summary[key] for seed in evidence.models_of(model.result.name)])
            for key in sizes
        ]
        for model in focus
    }
    groups = [f"{size} (none)" if known[key] is None else size for key, size in sizes.items()]
    axes = charts.bars(groups, series, "AP (COCO protocol)")
    return charts.finish(axes, "sizes", "AP by object size", "Mean and standard deviation over seeds.")


def precision_recall(model: Scored, classes: list[str]) -> Figure:
    axes = charts.new("Recall", "Precision")
    labels, curves = _commonest(model, len(charts.COLOURS)), [each.precision for each in model.diagnosis.classes]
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
    names = [*(classes[label] for label in labels), *["other classes"] * (len(labels) < len(classes)), "background"]
    places = {label: place for place, label in enumerate(labels)} | {len(classes): len(names) - 1}
    counts = np.zeros((len(names), len(names)), int)
    for true, detected, count in model.diagnosis.confusion:
        counts[places.get(true, len(labels)), places.get(detected, len(labels))] += count
    shares = counts / counts.sum(1, keepdims=True).clip(1)

    axes = charts.new("Detected as", "Truth", 5.0)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none", aspect="auto")
    for row, column in zip(*counts.nonzero(), strict=True):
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
