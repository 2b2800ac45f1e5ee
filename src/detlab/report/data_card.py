"""The report's account of the data: what is in it, and what curation did to it."""

import numpy as np

from detlab.data.curation.data_card import DataCard
from detlab.data.record import Dataset
from detlab.report import cells, charts
from detlab.report.charts import Figure
from detlab.report.findings import Curated
from detlab.report.layout import Block
from detlab.report.sheets import Cell, Sheet
from detlab.score.matching import Floats

MOST_CLASSES = 12
WIDTH = 3.8


def object_sizes(dataset: Dataset, image_size: int) -> dict[str, Floats]:
    """The square root of each object's box area, once its image's longer side is `image_size`."""
    return {
        name: (np.sqrt(split.boxes[:, 2:].prod(1).clip(0)) * image_size / split.sizes.max(1)[split.owners])[
            ~split.ignored
        ]
        for name, split in dataset.splits.items()
    }


def _histogram(values: dict[str, Floats], edges: Floats, x: str, y: str) -> charts.Axes:
    axes, handles = charts.new(x, y, width=WIDTH), []
    for place, own in enumerate(values.values()):
        shares = 100 * np.histogram(own.clip(edges[0], edges[-1]), edges)[0] / max(len(own), 1)
        handles.append(
            axes.stairs(shares, edges, fill=not place, alpha=0.8, lw=1.6 * bool(place), color=charts.COLOURS[place])
        )
    charts.legend(axes, handles, list(values))
    return axes


def _sizes(dataset: Dataset, image_size: int) -> Figure:
    sizes = object_sizes(dataset, image_size)
    edges = 2 ** np.arange(0, np.log2(image_size) + 0.34, 1 / 3)
    axes = _histogram(sizes, edges, "Square root of the box's area (pixels)", "Share of objects (%)")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    train, caption = sizes["train"], "The training split has no objects."
    if len(train):
        median, tiny = np.median(train), np.mean(train < 8)
        caption = f"The median training object is {median:.1f} pixels across, and {tiny:.0%} are under 8."
    return charts.finish(axes, "data-sizes", f"Object sizes at {image_size} pixels", caption)


def _crowding(dataset: Dataset) -> Figure:
    counts = {
        name: np.bincount(split.owners[~split.ignored], minlength=len(split)).astype(float)
        for name, split in dataset.splits.items()
    }
    most, train = max(own.max(initial=0) for own in counts.values()), counts["train"]
    step = most // 30 + 1
    axes = _histogram(counts, np.arange(0, most + step + 1, step) - 0.5, "Objects in the image", "Share of images (%)")
    caption = f"A training image has {train.mean():.1f} objects on average, and {train.max():.0f} at most."
    return charts.finish(axes, "data-crowding", "Objects per image", caption)


def _balance(dataset: Dataset) -> tuple[Figure, Sheet]:
    counts = {
        name: np.bincount(split.labels[~split.ignored], minlength=len(dataset.classes))
        for name, split in dataset.splits.items()
    }
    order = np.argsort(-counts["train"], kind="stable").tolist()
    shown = order[:MOST_CLASSES]
    series = {name: [(100 * own[label] / max(own.sum(), 1), None) for label in shown] for name, own in counts.items()}
    axes = charts.bars([dataset.classes[label] for label in shown], series, "Share of objects (%)", WIDTH)
    caption = f"The {len(shown)} commonest of {len(order)} classes." if len(shown) < len(order) else ""
    rows = [
        {"Class": cells.name(dataset.classes[label])}
        | {name: cells.number(int(own[label]), ",d") for name, own in counts.items()}
        for label in order
    ]
    sheet = Sheet.of("data-classes", "Objects in each class", "After curation.", rows)
    return charts.finish(axes, "data-classes", "Class balance", caption), sheet


def _splits(card: DataCard) -> Sheet:
    titles = {"images": "Images", "boxes": "Objects", "ignored_regions": "Ignored regions", "others": "Other rows"}

    def count(split: str, key: str) -> Cell:
        kept, read = getattr(card.kept_counts[split], key), getattr(card.read_counts.get(split), key, None)
        note = "" if read in (kept, None) else f"{read:,} read"
        return Cell(f"{kept:,}", note, "number", {"": kept, "read": read})

    rows = [
        {"Split": cells.name(split)} | {title: count(split, key) for key, title in titles.items()}
        for split in card.kept_counts
    ]
    return Sheet.of("data-splits", "Splits", " ".join([f"Read from the {card.format} format.", *card.notes]), rows)


def _findings(card: DataCard) -> Sheet:
    rows = [
        {
            "Finding": cells.name(finding.title),
            "Split": Cell(finding.split or "all"),
            "Action": cells.badge(finding.action),
            "Count": Cell(f"{finding.count:,}", finding.unit, "number", {"": finding.count, "unit": finding.unit}),
            "Examples": Cell(" ".join(finding.examples[:3]), style="prose"),
        }
        for finding in card.findings
    ]
    caption = "Validation and test truth are never changed. `detlab browse` shows every case."
    return Sheet.of("data-findings", "What curation found, and what it dropped", caption, rows)


def blocks(data: Curated, image_size: int) -> list[Block]:
    card = DataCard.read(data.folder)
    balance, classes = _balance(data.dataset)
    pictures = [
        Figure(f"data-example-{place}", "", picture.caption, {"jpg": (data.folder / picture.file).read_bytes()})
        for place, picture in enumerate(card.pictures)
    ]
    return [
        Block(sheets=[_splits(card)]),
        Block(sheets=[_findings(card)])
        if card.findings
        else Block(notes=["Curation found nothing to drop or report."]),
        Block(figures=[balance, _sizes(data.dataset, image_size), _crowding(data.dataset)], across=3),
        Block(classes.title, sheets=[classes], folded=True),
        Block("Example images" * bool(pictures), figures=pictures, across=3),
    ]
