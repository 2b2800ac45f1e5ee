"""DVC's own graph, as the flow walks it."""

from typing import Any

from detlab.project.plan import is_stale
from detlab.study.schema import Study


def kind_of(stage: str) -> str:
    return stage.partition("@")[0]


class Graph:
    def __init__(self, repo: Any, study: Study) -> None:
        self._stages = {stage.name: stage for stage in repo.index.stages if stage.cmd}
        self.has_remote = bool(repo.config["core"].get("remote"))
        self.upstream = {
            name: [before.name for before in repo.index.graph.successors(stage) if before.cmd]
            for name, stage in self._stages.items()
        }
        """In the order of dvc.yaml."""
        self._teachers = {job.stage: f"teacher@{job.teacher}" for job in study.jobs if job.teacher}

    def needs(self, stage: str) -> list[str]:
        """The stages that must have succeeded. DVC joins all teachers to all students, through `resolve`."""
        if stage in ("label", "resolve"):
            return [before for before in self.upstream[stage] if kind_of(before) != "teacher"]
        return self.upstream[stage] + ([self._teachers[stage]] if stage in self._teachers else [])

    def ancestors(self, stage: str) -> list[str]:
        found: dict[str, None] = {}
        fresh = self.upstream[stage]
        while fresh:
            found |= dict.fromkeys(fresh)
            fresh = list({before for name in fresh for before in self.upstream[name] if before not in found})
        return list(found)

    def is_stale(self, name: str) -> bool:
        """Asked once its upstream has ended."""
        return is_stale(self._stages[name])
