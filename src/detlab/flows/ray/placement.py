"""What each stage asks a Ray cluster for. Ray does the scheduling."""

from dataclasses import dataclass
from typing import Any

from detlab.flows.graph import kind_of
from detlab.stages.inputs import TRAININGS
from detlab.study.devices import same_model
from detlab.study.schema import Study

MODEL_LABEL = "ray.io/accelerator-type"
TRAINING = "training"
"""A custom resource: how many trainings a node takes at once. Where any node has it, only such nodes train."""


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int = 0
    model: str | None = None
    trainings: int = 0

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Node":
        """From an entry of `ray.nodes()`."""
        cpus, gpus, trainings = (int(record["Resources"].get(name, 0)) for name in ("CPU", "GPU", TRAINING))
        return cls(cpus, gpus, record["Labels"].get(MODEL_LABEL), trainings)


def request(stage: str, study: Study, nodes: list[Node]) -> dict[str, Any] | None:
    """Options for `ray.remote`; None for a stage that stays on the machine that holds the lab."""
    if kind_of(stage) in (*TRAININGS, "evaluate"):
        return _for_training(study, nodes)
    if kind_of(stage) == "benchmark":
        return _for_timing(study.targets[stage.partition("@")[2]].hardware, nodes)
    return None


def _has(node: Node, hardware: str) -> bool:
    return bool(node.gpus and node.model and same_model(node.model, hardware))


def _for_training(study: Study, nodes: list[Node]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    cards = [node for node in nodes if node.gpus]
    # A card that a target names is kept for timing, unless the cluster has no other.
    free = [node for node in cards if not any(_has(node, target.hardware) for target in study.targets.values())]
    if pool := [node for node in nodes if node.trainings]:
        options["resources"] = {TRAINING: 1}
    elif pool := free or cards:
        if pool != cards and all(node.model for node in pool):
            options["label_selector"] = _any_of(pool)
    else:
        pool = [node for node in nodes if node.cpus]
    cpus = min((node.cpus // (node.trainings or node.gpus or 1) for node in pool), default=1)
    return options | {"num_cpus": max(1, cpus), "num_gpus": int(bool(pool) and all(node.gpus for node in pool))}


def _for_timing(hardware: str, nodes: list[Node]) -> dict[str, Any] | None:
    if hardware == "cuda":
        return {"num_cpus": 1, "num_gpus": 1} if any(node.gpus for node in nodes) else None
    if pool := [node for node in nodes if _has(node, hardware)]:
        # Every core, so that nothing else runs beside a timing.
        return {"num_cpus": min(node.cpus for node in pool), "num_gpus": 1, "label_selector": _any_of(pool)}
    return None


def _any_of(pool: list[Node]) -> dict[str, str]:
    return {MODEL_LABEL: f"in({','.join(sorted({str(node.model) for node in pool}))})"}
