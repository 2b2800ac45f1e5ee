"""Each run over its seeds, and each table's rows against their baselines."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from detlab.report.findings import Findings, Scored
from detlab.report.results import Comparison, Row, Summary, TeacherLead
from detlab.report.statistics import Difference, Estimate, Sample, compare_runs, estimate, image_margin
from detlab.score.result import Scores
from detlab.study.evaluate import Protocol
from detlab.study.tables import Table
from detlab.train import versions

Pair = tuple[str, str]
"""A run's name, and its baseline's."""


def over_seeds(findings: Findings, name: str, protocol: Protocol, metric: str) -> Estimate | None:
    return estimate([model.result.val[protocol].summary[metric] for model in findings.models_of(name)])


def _uncapped(scores: Scores) -> float:
    return max(ap or 0 for ap in [scores.summary["AP"], *(cap.AP_without for cap in scores.caps)])


def _caveats(findings: Findings, models: list[Scored], protocol: Protocol) -> dict[str, str]:
    caveats, recipe = {}, findings.study.train.image_size
    for model in reversed(models):
        scores, size = model.result.val[protocol], model.result.input_size
        if size and size != (recipe, recipe):
            caveats[f"at {max(size)} px"] = f"Scored at {size[0]} × {size[1]} pixels, where the recipe has {recipe}."
        if notes := scores.model_copy(update={"caps": []}).notes:
            total = len(scores.per_class)
            lacking = f"{total - len(scores.missing_classes)} of {total} classes"
            caveats[lacking if scores.missing_classes else "extra classes"] = " ".join(notes)
        trained_on = model.origin.inputs.data if model.origin.inputs else None
        if trained_on and findings.data and trained_on != findings.data.training_set:
            caveats["earlier data"] = "Trained on an earlier version of the training data (`follow_data: false`)."
        for cap in scores.caps:
            if cap.AP_without is None:
                caveats["capped"] = str(cap)
            else:
                mark = f"{fmean(_uncapped(each.result.val[protocol]) for each in models):.2f} without the cap"
                caveats[mark] = f"The protocol's cap of {cap.limit} detections limits this score on crowded images."
    if parts := sorted({part for model in models for part in versions.outdated(model.origin.part_versions)}):
        caveats["older code"] = f"Trained with an older version of {', '.join(parts)}."
    return caveats


def summarise(findings: Findings, name: str, protocol: Protocol) -> Summary:
    models = findings.models_of(name)
    sizes = ("parameters", "parameters_deployed", "gflops", "gflops_deployed")
    ap = over_seeds(findings, name, protocol, "AP")
    return Summary(
        name=name,
        seeds=[model.result.seed for model in models],
        missing=findings.missing_of(name),
        AP=ap,
        AP50=over_seeds(findings, name, protocol, "AP50"),
        precision=over_seeds(findings, name, "ultralytics", "precision"),
        recall=over_seeds(findings, name, "ultralytics", "recall"),
        **{size: getattr(models[0].result, size) if models else None for size in sizes},
        AP_margin=image_margin(models[0].influences[protocol], findings.flights) if ap and len(models) == 1 else None,
        caveats=_caveats(findings, models, protocol),
    )


def _sample(findings: Findings, name: str, protocol: Protocol) -> Sample:
    models = {model.result.seed: model for model in findings.models_of(name)}
    scores = {
        seed: ap for seed, model in models.items() if (ap := model.result.val[protocol].summary["AP"]) is not None
    }
    return Sample(scores, {seed: models[seed].influences[protocol] for seed in scores})


def _obstacle(findings: Findings, pair: Pair) -> str | None:
    """Why the difference between these two runs can have no verdict, whatever its size."""
    models = [model for name in pair for model in findings.models_of(name)]
    if parts := versions.disagreeing(model.origin.part_versions for model in models):
        return f"trained with different versions of {', '.join(parts)}"
    if len({tuple(model.result.scores.missing_classes) for model in models}) > 1:
        return "scored on different classes"
    # A seed that fails is seldom a typical one.
    if any(findings.missing_of(name) for name in pair):
        return "seeds are missing"
    # One seed cannot judge a recipe.
    if len(findings.study.seeds) == 1 and not any(map(findings.study.is_single, pair)):
        return "one seed"
    return None


def differences(findings: Findings, pairs: Sequence[Pair], protocol: Protocol) -> dict[Pair, Difference]:
    """The differences of one table, whose intervals hold together. A pair with no seed in common has none."""
    samples = {name: _sample(findings, name, protocol) for name in dict.fromkeys(name for two in pairs for name in two)}
    pairs = [pair for pair in dict.fromkeys(pairs) if all(samples[name].scores for name in pair)]
    found = {}
    for pair, change in zip(pairs, compare_runs(samples, pairs, findings.flights), strict=True):
        if change and (obstacle := _obstacle(findings, pair)):
            change = change.without_verdict(obstacle)
        if change:
            found[pair] = change
    return found


def _pairs(table: Table) -> list[Pair]:
    return [(name, against) for name in table.members if (against := table.baseline_of(name))]


def compare_tables(findings: Findings, summaries: list[Summary]) -> list[Comparison]:
    study, runs, tables = findings.study, {run.name: run for run in summaries}, []
    for name, table in study.tables.items():
        changes = differences(findings, _pairs(table), findings.protocol)
        published = study.paper.tables[name].rows if study.paper and name in study.paper.tables else {}
        labels = {run: row.label for run, row in published.items()} | table.labels
        rows = [
            Row(
                **dict(runs[member]),
                label=labels.get(member),
                against=table.baseline_of(member),
                difference=changes.get((member, table.baseline_of(member) or "")),
            )
            for member in table.members
        ]
        tables.append(Comparison(name=name, title=table.title or name, rows=rows))
    return tables


def teacher_leads(findings: Findings) -> list[TeacherLead]:
    pairs = [(student.teacher, name) for name, student in findings.study.students.items()]
    return [
        TeacherLead(teacher=teacher, student=student, difference=change)
        for pair in pairs
        for (teacher, student), change in differences(findings, [pair], findings.protocol).items()
    ]


def stages_to_retrain(findings: Findings, pairs: Iterable[Pair]) -> list[str]:
    """The stages of the older models, in each pair that was trained with two versions of some part."""
    older = set()
    for pair in pairs:
        models = [model for name in pair for model in findings.models_of(name)]
        parts = set(versions.disagreeing(model.origin.part_versions for model in models))
        older |= {
            (model.result.name, model.result.seed)
            for model in models
            if parts.intersection(versions.outdated(model.origin.part_versions))
        }
    return [job.stage for job in findings.study.jobs if (job.name, job.seed) in older]


def ranking(findings: Findings, summaries: list[Summary]) -> list[str]:
    """The scored runs, best first.

    Last come teachers, which are not what a study is for. Before them come the runs whose AP may flatter them: those
    that lack a class, and those that lack a seed.
    """

    def lacks_classes(name: str) -> bool:
        return any(model.result.scores.missing_classes for model in findings.models_of(name))

    teachers = findings.study.teachers
    order = {
        run.name: (run.name in teachers, lacks_classes(run.name), bool(run.missing), -run.AP.mean)
        for run in summaries
        if run.AP
    }
    return sorted(order, key=order.__getitem__)


def rival(findings: Findings, name: str, ranked: list[str]) -> str | None:
    """The run to show this one beside: its baseline in the first table that has one, or else the best other run."""
    baselines = (table.baseline_of(name) for table in findings.study.tables.values())
    return next((other for other in (*baselines, *ranked) if other in ranked and other != name), None)
