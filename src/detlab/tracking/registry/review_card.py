"""The review card, as a value and as Markdown that also reads well in a terminal."""

import re
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from detlab.deploy.benchmark.result import ExportResult
from detlab.report.limits import Check, gated_latency
from detlab.study.registry import RegistrySettings
from detlab.tracking.registry.checks import Comparison, class_changes
from detlab.tracking.registry.decisions import Decision
from detlab.tracking.registry.version_record import Accuracy, VersionRecord


class Review(BaseModel):
    model: str
    champion: str | None
    challenger: str | None
    """Version numbers."""
    settings: RegistrySettings = RegistrySettings()
    checks: list[Check] = []
    comparison: Comparison | None = None
    champion_evidence: VersionRecord | None = None
    challenger_evidence: VersionRecord | None = None
    decisions: list[Decision] = []

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]


def render(review: Review, limit: int | None = None) -> str:
    """Within `limit` characters, it keeps the classes that lost most."""
    new = review.challenger_evidence
    classes = list((review.comparison.challenger if review.comparison else new.accuracy).per_class) if new else []
    changes = class_changes(review.comparison) if review.comparison else {}
    classes.sort(key=lambda name: changes.get(name, float("inf")))
    shown = len(classes)
    while True:
        text = "\n\n".join(_sections(review, classes[:shown], len(classes) - shown))
        if limit is None or len(text) <= limit or not shown:
            return text[:limit]
        shown = shown * 9 // 10


def history(decisions: list[Decision]) -> str:
    rows = [
        (one.when, one.action, one.previous or "none", one.champion or "none", one.who, one.reason or "")
        for one in decisions
    ]
    return _table(("When", "Decision", "From", "To", "Who", "Reason"), rows)


def _sections(review: Review, classes: list[str], hidden: int) -> Iterator[str]:
    new = review.challenger_evidence
    old = review.champion_evidence if review.champion != review.challenger else None
    if review.challenger is None:
        yield f"There is no challenger; the champion is {_named(review.champion, review.champion_evidence)}."
        return
    verdict = f"fails {len(review.failed)} of {len(review.checks)} checks" if review.failed else "passes every check"
    yield f"**Challenger, {_named(review.challenger, new)}, {verdict}.**"
    if review.champion == review.challenger:
        yield "It is already the champion."
    else:
        yield f"The champion is {_named(review.champion, old)}."
    if review.checks:
        rows = [(check.name, "passed" if check.passed else "FAILED", check.detail) for check in review.checks]
        yield _table(("Check", "Result", "Detail"), rows)
    if new is None:
        return
    if new.leaks:
        used = any(leak.trained_on for leak in new.leaks)
        effect = "**Some were trained on, so its scores may be too high.**" if used else "None was trained on."
        yield f"Curation found training images that are copies of validation images, or close to them. {effect}"
        leaks = [(one.title, str(one.images), "yes" if one.trained_on else "no", one.example) for one in new.leaks]
        yield _table(("Finding", "Images", "Trained on", "Example"), leaks)
    ours, theirs = new.accuracy, Accuracy(AP=None, AP50=None, APs=None, per_class={})
    if review.comparison:
        ours, theirs = review.comparison.challenger, review.comparison.champion
        if review.comparison.note:
            # As a block, since it can hold class names.
            yield _table([review.comparison.note], [])
    columns = ("Challenger", "Champion", "Change")
    figures = [
        _row("AP", ours.AP, theirs.AP),
        _row("AP50", ours.AP50, theirs.AP50),
        _row("AP on small objects", ours.APs, theirs.APs),
        *_latencies(new, old, review.settings),
        _row("Size (MB)", new.size_mb, old.size_mb if old else None),
        _row("Parameters (M)", new.parameters / 1e6, old.parameters / 1e6 if old else None),
    ]
    yield _table(("Figure", *columns), figures)
    if new.exports:
        yield f"Latency is the {review.settings.latency_name}, at batch 1."
    by_class = [_row(name, ours.per_class[name], theirs.per_class.get(name)) for name in classes]
    yield _table(("AP by class", *columns), by_class)
    if hidden:
        yield f"`detlab review` shows the other {hidden} classes."


def _named(number: str | None, record: VersionRecord | None) -> str:
    if number is None:
        return "not chosen yet"
    return f"version {number}" + (f" (`{record.run}`, seed {record.seed})" if record else "")


def _latencies(new: VersionRecord, old: VersionRecord | None, settings: RegistrySettings) -> Iterator[tuple[str, ...]]:
    for row in new.exports:
        before = old.export(row.target) if old else None
        latencies = gated_latency(row, settings), gated_latency(before, settings) if before else None
        name, ours, theirs, change = _row(f"Latency on {row.target} (ms)", *latencies, "not measured")
        if before is None:
            theirs = "-"
        elif change and before.device != row.device:
            theirs, change = f"{theirs} on {before.device}", "other hardware"
        elif change and _software(before) != _software(row):
            change = "other runtime or threads"
        yield name, ours, theirs, change


def _software(row: ExportResult) -> object:
    return row.runtime, row.conditions and (row.conditions.versions, row.conditions.threads)


def _row(name: str, new: float | None, old: float | None, missing: str = "-") -> tuple[str, str, str, str]:
    ours, theirs = (missing if value is None else f"{value:.2f}" for value in (new, old))
    return name, ours, theirs, "" if new is None or old is None else f"{new - old:+.2f}"


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A code block: MLflow's UI runs the cells of a Markdown table together, and in a block names stay text."""
    cells = [[re.sub(r"[\s\x00-\x1f\x7f-\x9f]", " ", cell) for cell in row] for row in (head, *rows)]
    widths = [max(len(cell) for cell in column) for column in zip(*cells, strict=True)]
    return "\n".join(f"    {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in cells)
