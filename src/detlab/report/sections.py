"""Chooses what the page shows after its answer, and in what order."""

from collections import Counter

import numpy as np

from detlab.report import (
    accuracy_charts,
    cells,
    charts,
    data_card,
    failures,
    grid_charts,
    learning_charts,
    pictures,
    search_section,
    tabulation,
)
from detlab.report.findings import Findings, Scored
from detlab.report.layout import Block, Section
from detlab.report.results import Audit, Results
from detlab.report.sheets import Cell, Sheet
from detlab.score.examples import PROBES
from detlab.score.thresholds import operating_point

MOST_CURVES = 10
MOST_GROUPS = 12
MOST_NOTES = 4
MOST_THRESHOLDS = 16
MOST_SIDE_BY_SIDE = 4


def _models(findings: Findings, names: list[str]) -> list[Scored]:
    """One model of each run, at one seed where they share one."""
    runs = [models for name in dict.fromkeys(names) if (models := findings.models_of(name))]
    uses = Counter(model.result.seed for models in runs for model in models)
    return [max(models, key=lambda model: uses[model.result.seed]) for models in runs]


def _teacher_notes(results: Results) -> list[str]:
    students: dict[str, list[str]] = {}
    for lead in results.teachers:
        if lead.difference.verdict in ("worse", "cannot tell"):
            figures = f"{cells.signed(lead.difference.mean)} AP, {cells.interval(lead.difference)} over images"
            students.setdefault(lead.teacher, []).append(f"{lead.student} ({figures})")
    return [
        f"The teacher {teacher} is not measurably better than its student {', '.join(named[:MOST_NOTES])}"
        + f" and {len(named) - MOST_NOTES} more" * (len(named) > MOST_NOTES)
        + ". A stronger teacher may teach more."
        for teacher, named in students.items()
    ]


def _comparisons(findings: Findings, results: Results, styles: charts.Styles) -> list[Block]:
    blocks = [Block(lead=" ".join(_teacher_notes(results)))]
    if results.tables and len(findings.flights):
        images, groups = len(findings.flights), int(findings.flights.max()) + 1
        unit = f", resampled in {groups} flights or videos" if groups < images else ""
        note = (
            "Runs with one seed see the same batches, so each difference is taken seed by seed. Its interval covers "
            f"both the seeds and the choice of the {cells.counted(images, 'validation image')}{unit}. A row is better "
            "or worse only where the interval leaves out zero. A table in which nothing differs shows such a verdict "
            "about one time in twenty, however many rows it has."
        )
        blocks.append(Block(notes=[note]))
    for table in results.tables:
        blocks.append(Block(sheets=[tabulation.comparison(table, results)]))
        blocks.append(Block(figures=grid_charts.against_numbers(findings, table, styles)))
    return [
        *blocks,
        Block(sheets=[tabulation.summary(findings, results)]),
        tabulation.folded(tabulation.seeds(results)),
    ]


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


def _speed(results: Results, styles: charts.Styles) -> list[Block]:
    measured = [export for export in results.exports if export.p50_ms is not None and export.AP is not None]
    figures = [
        accuracy_charts.latency([each for each in measured if each.device == device], place, results.protocol, styles)
        for place, device in enumerate(dict.fromkeys(export.device for export in measured))
    ]
    if scored := [run for run in results.summaries if run.AP]:
        figures.append(accuracy_charts.operations(scored, results.protocol, styles))
    notes = tabulation.export_notes(results)
    return [
        Block(figures=figures, sheets=[tabulation.exports(results)] if results.exports else []),
        Block(notes=notes) if len(notes) <= MOST_NOTES else Block("Notes on the exports", notes, folded=True),
    ]


def _thresholds(findings: Findings, results: Results, model: Scored) -> list[Block]:
    if results.ship and results.ship.operating_point:
        sheets = [tabulation.thresholds(results.ship.operating_point, model, f"`{results.ship.file}`")]
    else:
        point = operating_point(model.scores, findings.study.operating_point)
        sheets = [tabulation.thresholds(point, model, "the stored model, with a square input")] if point else []
    shown = [
        Block(sheets=[sheet]) if len(sheet.rows) <= MOST_THRESHOLDS else tabulation.folded(sheet)
        for sheet in sheets
        if sheet.rows
    ]
    return [*shown, tabulation.folded(tabulation.export_thresholds(results))]


def _failures(findings: Findings, results: Results, focus: list[Scored], styles: charts.Styles) -> list[Block]:
    sheets = tabulation.sizes(findings, results), tabulation.classes(results)
    return failures.blocks(findings, focus, tabulation.folded(*sheets, heading="Every run by size and class"), styles)


def _training(findings: Findings, results: Results, styles: charts.Styles) -> list[Block]:
    names = [run.name for run in results.summaries if run.seeds]
    if len(names) <= MOST_CURVES:
        return [Block(figures=learning_charts.training(findings, names, "all", styles))]
    groups = [(table.title, f"table-{table.name}", [row.name for row in table.rows]) for table in results.tables]
    tabled = {name for _, _, members in groups for name in members}
    if others := [name for name in names if name not in tabled]:
        groups.append(("Runs in no table", "others", others))
    blocks = [
        Block(title, figures=learning_charts.training(findings, members, group, styles), folded=place > 0)
        for place, (title, group, members) in enumerate(groups[:MOST_GROUPS])
    ]
    if len(groups) > MOST_GROUPS:
        blocks.append(Block(notes=[f"The first {MOST_GROUPS} tables are drawn. plots/runs holds every run's curve."]))
    return blocks


def _inside(findings: Findings, ranked: list[str], focus: list[Scored], styles: charts.Styles) -> list[Block]:
    if not (focus and findings.examples):
        return []
    gated, surfaces = [], []
    for model in _models(findings, ranked):
        with np.load(model.scores / PROBES) as probes:
            if "channels" in probes:
                gated, surfaces = [model.result.name], [learning_charts.dso_surface(model, probes["channels"])]
                break
    names = [*(model.result.name for model in focus[::-1]), *gated, *findings.study.exports]
    models = _models(findings, names)[:MOST_SIDE_BY_SIDE]
    notes = [
        "Eigen-CAM: the first principal component of each map that the head reads, averaged over the maps. It shows "
        "where the features vary most, whatever their class, and each picture has its own scale."
    ]
    return [
        Block(notes=notes, figures=pictures.heat_maps(findings.examples, models), across=len(models) + 1),
        Block(figures=learning_charts.gradients(models, styles) + surfaces),
    ]


def _reproduce(findings: Findings, results: Results) -> list[Block]:
    made: dict[str, dict[str, list[str]]] = {}
    for model in findings.scored:
        origin = model.origin
        facts = {
            "Commit": origin.commit or "none: the lab had no commit",
            "Training code": origin.code[:16],
            "Training hardware": f"{origin.hardware}, {origin.precision}",
            "Versions": ", ".join(f"{name} {version}" for name, version in origin.versions.items()),
        }
        for item, value in facts.items():
            made.setdefault(item, {}).setdefault(value, []).append(f"{origin.run}-{origin.seed}")
    settings = findings.study.evaluate
    rows = [
        ("Data", results.data_name, f"fingerprint {results.data or 'not known yet'}"),
        ("Seeds", ", ".join(map(str, findings.study.seeds)), ""),
        ("Recipe", ", ".join(f"{key}: {value}" for key, value in findings.study.train if value is not None), ""),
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


def sections(findings: Findings, results: Results, ranked: list[str], focus: list[Scored]) -> list[Section]:
    """`focus` holds the model that the page is about, and then the one to show beside it."""
    names = dict.fromkeys([*(model.result.name for model in focus), *findings.study.exports, *findings.study.all_runs])
    styles = {name: charts.line_style(place) for place, name in enumerate(names)}
    data, test = findings.data, tabulation.test_split(results)
    parts = {
        ("comparisons", "Comparisons"): _comparisons(findings, results, styles),
        ("audit", "Audit"): _audit(results.audit) if results.audit else [],
        ("test", "Test split"): [Block(sheets=[test])] if test.rows else [],
        ("speed", "Speed"): _speed(results, styles),
        ("search", "Search"): search_section.blocks(findings.searches, results.protocol),
        ("thresholds", "Thresholds"): _thresholds(findings, results, focus[0]) if focus else [],
        ("failures", "Why it fails"): _failures(findings, results, focus, styles) if focus else [],
        ("training", "Training"): _training(findings, results, styles),
        ("inside", "Inside the models"): _inside(findings, ranked, focus, styles),
        ("data", "Data"): data_card.blocks(data, findings.study.train.image_size, findings.is_generated)
        if data
        else [],
        ("reproduce", "Reproduce"): _reproduce(findings, results),
    }
    filled = {
        key: [each for each in blocks if each.lead or each.notes or each.figures or each.sheets]
        for key, blocks in parts.items()
    }
    return [Section(*key, blocks) for key, blocks in filled.items() if blocks]
