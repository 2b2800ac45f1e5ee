"""The flow that times the champion again."""

from pathlib import Path
from typing import Any

from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.states import Completed, Failed, State

from detlab.errors import InputError
from detlab.flows.servers import waiting_for
from detlab.flows.study import REFUSED
from detlab.study.lab import Lab
from detlab.study.reading import read_study
from detlab.tracking.registry.retiming import retime
from detlab.tracking.registry.versions import CHAMPION, open_registry


@flow(name="detlab-retime", log_prints=True)
def retime_flow(root: str) -> State[Any]:
    """Times the champion's exports again, and fails as `Regressed` if one has become slower."""
    lab = Lab(Path(root))
    try:
        with waiting_for(lab.state / "run.lock"):
            study = read_study(lab.params)
            with open_registry(lab, study) as registry:
                if (champion := registry.at(CHAMPION)) is None:
                    return Completed(name="Skipped", message=f"'{registry.name}' has no champion yet.")
                timings = retime(lab, study, champion)
    except InputError as error:
        return Failed(name=REFUSED, message=str(error))
    lines = [f"- `{timing.target}`: {timing}" for timing in timings] or ["It has no export that was timed."]
    text = "\n".join([f"Version {champion.number} of `{registry.name}`:", "", *lines])
    create_markdown_artifact(text, f"{registry.name.replace('_', '-')}-latency", "The champion, timed again")
    if any(timing.regressed for timing in timings):
        return Failed(name="Regressed", message=text)
    return Completed(name="Completed" if any(one.now_ms for one in timings) else "Skipped", message=text)
