"""Chooses what the page shows after its answer, and in what order."""

from collections import Counter
from pathlib import PurePath

import numpy as np

from detlab.report import accuracy_charts, cells, data_card, learning_charts, pictures, tabulation
from detlab.report.findings import Findings, Scored
from detlab.report.layout import Block, Section
from detlab.report.results import Audit, Results
from detlab.report.sheets import Cell, Sheet
from detlab.score.examples import PROBES

MOST_CURVES = 10
MOST_GROUPS = 12
MOST_NOTES = 4
MOST_SIDE_BY_SIDE = 4


def _models(evidence: Findings, names: list[str]) -> list[Scored]:
    """One model of each run, at one seed where they share one."""
    runs = [models for name in dict.fromkeys(names) if (models := evidence.models_of(name))]
    uses = Counter(model.result.seed for models in runs for model in models)
    return [max(models, key=lambda model: uses[model.result.seed]) for models in runs]


def _comparisons(evidence: Findings, results: Results) -> list[Block]:
    judged = {
        frozenset((row.name, row.against))
        for table in results.tables
        for row in table.rows
        if row.difference and row.difference.verdict
    }
    notes = [
        "Runs with one seed see the same batches, so each difference is taken seed by seed. A row is better or worse "
        "only where its 95% interval leaves out zero. One seed gives no verdict, and neither does a row that lacks one."
    ]
    if len(judged) > 1:
        notes.append(
            f"Where a change does nothing, one comparison in twenty is still called better or worse. There are "
            f"{len(judged)} here, and the intervals are not widened for that."
        )
    tables = [tabulation.comparison(table, results.protocol) for table in results.tables]
    every = tabulation.summary(evidence, results)
    blocks = [Block(notes=notes * bool(tables), sheets=[*tables, every])]
    if results.runs:
        seeds = tabulation.seeds(results)
        blocks.append(Block(seeds.title, sheets=[seeds], folded=True))
    return blocks


def _audit(audit: Audit) -> list[Block]:
    claims = Counter(row.finding for table in audit.tables for row in table.rows if row.claim)
    tally = "; ".join(f"{finding}: {count}" for finding, count in claims.most_common())
    notes = [
        f"The tables of {audit.paper} make {cells.counted(claims.total(), 'claim')}. {tally[:1].upper()}{tally[1:]}.",
        "A claim holds where our interval lies on its side of zero and reaches the published difference. A run on "
        "other data or a shorter schedule is not comparable, and confirms or refutes nothing.",
        *audit.notes,
    ]
    return [Block(notes=notes, sheets=[tabulation.audit(audit, table) for table in audit.tables])]


def _speed(results: Results) -> list[Block]:
    measured = [export for export in results.exports if export.p50_ms is not None and export.AP is not None]
    figures = [
        accuracy_charts.latency([export for export in measured if export.device == device], place, results.protocol)
        for place, device in enumerate(dict.fromkeys(export.device for export in measured))
    ]
    if scored := [run for run in results.summaries if run.AP]:
        figures.append(accuracy_charts.operations(scored, results.protocol))
    notes = tabulation.export_notes(results)
    return [
        Block(figures=figures, sheets=[tabulation.exports(results)] if results.exports else []),
        Block(notes=notes) if len(notes) <= MOST_NOTES else Block("Notes on the exports", notes, folded=True),
    ]


def _accuracy(evidence: Findings, results: Results, focus: list[Scored]) -> list[Block]:
    if not focus:
        return []
    classes = evidence.classes
    shipped = _models(evidence, [focus[0].result.name, *evidence.study.exports])
    return [
        Block(figures=[accuracy_charts.by_class(evidence, focus), accuracy_charts.by_size(evidence, focus)]),
        Block(
            "Every run by size and class",
            sheets=[tabulation.sizes(evidence, results), tabulation.classes(results)],
            folded=True,
        ),
        Block(figures=[accuracy_charts.precision_recall(model, classes) for model in focus]),
        Block(figures=[accuracy_charts.confusion(model, classes) for model in focus]),
        Block(sheets=[tabulation.thresholds(shipped[0], classes)]),
        Block(
            "Thresholds of the other exports",
            sheets=[tabulation.thresholds(model, classes) for model in shipped[1:]],
            folded=True,
        ),
    ]


def _predictions(evidence: Findings, focus: list[Scored]) -> list[Block]:
    if not (focus and evidence.examples):
        return []
    key = {
        "object": pictures.TRUTH,
        "ignored": pictures.IGNORED,
        "found": pictures.FOUND,
        "missed": pictures.MISSED,
        "false": pictures.FALSE,
    }
    notes = [
        "Validation images from sparse to crowded, chosen by their truth alone. Each class is at its best threshold."
    ]
    figures = pictures.predictions(evidence.examples, focus[::-1], evidence.classes)
    return [Block(notes=notes, key=key, figures=figures, across=len(focus) + 1)]


def _training(evidence: Findings, results: Results) -> list[Block]:
    names = [run.name for run in results.summaries if run.seeds]
    if len(names) <= MOST_CURVES:
        return [Block(figures=learning_charts.training(evidence, names, "all"))]
    groups = [(table.title, f"table-{table.name}", [row.name for row in table.rows]) for table in results.tables]
    tabled = {name for _, _, members in groups for name in members}
    if others := [name for name in names if name not in tabled]:
        groups.append(("Runs in no table", "others", others))
    blocks = [
        Block(title, figures=learning_charts.training(evidence, members, group), folded=place > 0)
        for place, (title, group, members) in enumerate(groups[:MOST_GROUPS])
    ]
    if len(groups) > MOST_GROUPS:
        blocks.append(Block(notes=[f"The first {MOST_GROUPS} tables are drawn. plots/runs holds every run's curve."]))
    return blocks


def _inside(evidence: Findings, ranked: list[str], focus: list[Scored]) -> list[Block]:
    if not (focus and evidence.examples):
        return []
    gated, surfaces = [], []
    for model in _models(evidence, ranked):
        with np.load(model.scores / PROBES) as probes:
            if "channels" in probes:
                gated, surfaces = [model.result.name], [learning_charts.dso_surface(model, probes["channels"])]
                break
    names = [*(model.result.name for model in focus[::-1]), *gated, *evidence.study.exports]
    models = _models(evidence, names)[:MOST_SIDE_BY_SIDE]
    notes = [
        "Eigen-CAM: the first principal component of each map that the head reads, averaged over the maps. It shows "
        "where the features vary most, whatever their class, and each picture has its own scale."
    ]
    return [
        Block(notes=notes, figures=pictures.heat_maps(evidence.examples, models), across=len(models) + 1),
        Block(figures=learning_charts.gradients(models) + surfaces),
    ]


def _reproduce(evidence: Findings, results: Results) -> list[Block]:
    made: dict[str, dict[str, list[str]]] = {}
    for model in evidence.scored:
        origin = model.origin
        facts = {
            "Commit": origin.commit or "none: the lab had no commit",
            "Training code": origin.code[:16],
            "Training hardware": f"{origin.hardware}, {origin.precision}",
            "Versions": ", ".join(f"{name} {version}" for name, version in origin.versions.items()),
        }
        for item, value in facts.items():
            made.setdefault(item, {}).setdefault(value, []).append(f"{origin.run}-{origin.seed}")
    settings = evidence.study.evaluate
    rows = [
        ("Data", PurePath(evidence.study.data.source).name, f"fingerprint {results.data or 'not known yet'}"),
        ("Seeds", ", ".join(map(str, evidence.study.seeds)), ""),
        ("Recipe", ", ".join(f"{key}: {value}" for key, value in evidence.study.train if value is not None), ""),
        ("Scoring", ", ".join(f"{key}: {value}" for key, value in settings if value not in (None, [])), ""),
        *((item, value, ", ".join(who) * (len(made[item]) > 1)) for item in made for value, who in made[item].items()),
    ]
    for export in results.exports:
        if timed := export.conditions:
            versions = ", ".join(f"{name} {version}" for name, version in timed.versions.items())
            how = f"{cells.counted(timed.runs, 'timing')} by {timed.timer}"
            rows.append(
                (
                    f"Target {export.target}",
                    f"{timed.hardware}, {cells.counted(timed.threads, 'thread')}",
                    f"{versions}; {how}",
                )
            )
    table = [
        {"Item": cells.name(item), "Value": Cell(value, note, "prose")} for item, value, note in dict.fromkeys(rows)
    ]
    caption = (
        "Check out the commit, with params.yaml and dvc.lock as they were for this report, and run `dvc repro`. Each "
        "stored model's model.json holds all its settings."
    )
    return [Block(sheets=[Sheet.of("reproduce", "What made these results", caption, table)])]


def sections(evidence: Findings, results: Results, ranked: list[str], rival: str | None) -> list[Section]:
    focus = _models(evidence, [*ranked[:1], *filter(None, [rival])])
    test = tabulation.test_split(results)
    parts = {
        "Comparisons": _comparisons(evidence, results),
        "Audit": _audit(results.audit) if results.audit else [],
        "Test split": [Block(sheets=[test])] if test.rows else [],
        "Speed": _speed(results),
        "Accuracy": _accuracy(evidence, results, focus),
        "Predictions": _predictions(evidence, focus),
        "Training": _training(evidence, results),
        "Inside the models": _inside(evidence, ranked, focus),
        "Data": data_card.blocks(evidence.data, evidence.study.train.image_size) if evidence.data else [],
        "Reproduce": _reproduce(evidence, results),
    }
    filled = {
        title: [each for each in blocks if each.notes or each.figures or each.sheets] for title, blocks in parts.items()
    }
    return [Section(title.split()[0].lower(), title, blocks) for title, blocks in filled.items() if blocks]
