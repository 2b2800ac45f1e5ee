"""What a run of the study leaves in Prefect's UI: the report's summary table, and links to MLflow."""

from typing import Any

from prefect.artifacts import create_markdown_artifact
from prefect.states import State

from detlab.flows import servers
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.tracking.credentials import redact
from detlab.tracking.runs.published import published_runs
from detlab.tracking.store import Store


def post_summary(lab: Lab, study: Study, ended: dict[str, State[Any] | None]) -> None:
    parts = []
    if (report := ended.get("report")) and report.is_completed():
        parts.append((lab.reports / "tables/summary.md").read_text(encoding="utf-8"))
    parts.append(_links(lab, study))
    outcomes: dict[str, list[str]] = {}
    for stage, state in ended.items():
        outcomes.setdefault(str(state.name) if state else "Not run", []).append(f"`{stage}`")
    parts.append("\n".join(f"- **{outcome}:** {', '.join(stages)}" for outcome, stages in outcomes.items()))
    key = f"{study.name.replace('_', '-')}-summary"
    create_markdown_artifact("\n\n".join(parts), key, f"The results of the study `{study.name}`")


def _links(lab: Lab, study: Study) -> str:
    store, up = Store.of(lab), servers.running(lab)
    if store.is_server:
        address = redact(store.uri).rstrip("/")
    else:
        address = (up and up.mlflow) or f"http://{servers.HOST}:{servers.MLFLOW_PORT}"
    if (experiment := published_runs(store, study.name).experiment_id) is None:
        return f"Nothing of this study could be found in [MLflow]({address})."
    return (
        f"In MLflow: [the study's runs]({address}/#/experiments/{experiment}/runs) and "
        f"[the model under review]({address}/#/models/{study.registered_name})."
    )
