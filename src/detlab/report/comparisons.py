"""Each run over its seeds, and each table's rows against their baselines."""

from detlab.report.findings import Findings
from detlab.report.results import Comparison, Row, Summary
from detlab.report.statistics import Difference, Estimate, compare, estimate
from detlab.study.evaluate import Protocol


def over_seeds(evidence: Findings, name: str, protocol: Protocol, metric: str) -> Estimate | None:
    return estimate([model.result.val[protocol].summary[metric] for model in evidence.models_of(name)])


def summarise(evidence: Findings, name: str, protocol: Protocol) -> Summary:
    results = [model.result for model in evidence.models_of(name)]
    sizes = ("parameters", "parameters_deployed", "gflops", "gflops_deployed")
    return Summary(
        name=name,
        seeds=[result.seed for result in results],
        missing=evidence.missing_of(name),
        AP=over_seeds(evidence, name, protocol, "AP"),
        AP50=over_seeds(evidence, name, protocol, "AP50"),
        precision=over_seeds(evidence, name, "ultralytics", "precision"),
        recall=over_seeds(evidence, name, "ultralytics", "recall"),
        **{size: getattr(results[0], size) if results else None for size in sizes},
    )


def difference(evidence: Findings, name: str, against: str, protocol: Protocol) -> Difference | None:
    def by_seed(run: str) -> dict[int, float]:
        scores = {model.result.seed: model.result.val[protocol].summary["AP"] for model in evidence.models_of(run)}
        return {seed: value for seed, value in scores.items() if value is not None}

    complete = not evidence.missing_of(name) and not evidence.missing_of(against)
    return compare(by_seed(name), by_seed(against), complete)


def compare_tables(evidence: Findings) -> list[Comparison]:
    def row(name: str, against: str | None) -> Row:
        change = difference(evidence, name, against, evidence.protocol) if against else None
        return Row(**dict(summarise(evidence, name, evidence.protocol)), against=against, difference=change)

    return [
        Comparison(
            name=name,
            title=table.title or name,
            rows=[row(member, table.baseline_of(member)) for member in table.members],
        )
        for name, table in evidence.study.tables.items()
    ]


def ranking(evidence: Findings, summaries: list[Summary]) -> list[str]:
    """Best first. Teachers are means and not candidates, and the seeds that survive a failure may flatter a run."""
    teachers = evidence.study.teachers
    order = {run.name: (run.name in teachers, bool(run.missing), -run.AP.mean) for run in summaries if run.AP}
    return sorted(order, key=order.__getitem__)


def rival(evidence: Findings, ranked: list[str]) -> str | None:
    """The run to show the best one beside: its baseline in the first table that has one, or else the runner-up."""
    baselines = (table.baseline_of(best) for best in ranked[:1] for table in evidence.study.tables.values())
    return next((name for name in (*baselines, *ranked[1:]) if name in ranked), None)
