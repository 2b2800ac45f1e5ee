"""The version of each part of a training. Needs no torch.

A release that changes what a part computes raises its number; the pinned loss curves in the tests fail until it does.
No model is trained again for that. Older models are marked, and are not compared with newer ones.
"""

from collections.abc import Iterable

from detlab.study.schema import Run, Student

RAISED = {
    "optimizer/muon": 2,  # It multiplies in FP32 where bfloat16 is only emulated, and trains excitation blocks.
}
"""The parts that are past version 1."""


def part_versions(run: Run) -> dict[str, int]:
    """The parts that train this run, as this release has them."""
    if run.is_checkpoint:
        return {}
    parts = ["images", "loop", f"optimizer/{run.train.optimizer}", f"model/{run.model}", f"loss/{run.box_loss}"]
    parts += [f"model/{switch}" for switch in ("dsg", "msg", "laed") if run.is_on(switch)]
    parts += [f"distill/{method}" for method in run.distill.methods] if isinstance(run, Student) else []
    parts += ["backbone/timm"] if run.timm_name else []
    parts += [f"augment/{step}" for step in run.train.augmentations]
    return {part: RAISED.get(part, 1) for part in parts}


def outdated(versions: dict[str, int]) -> list[str]:
    """The parts that have changed since a model was trained, given its `origin.part_versions`."""
    return [part for part, version in versions.items() if version != RAISED.get(part, 1)]


def disagreeing(models: Iterable[dict[str, int]]) -> list[str]:
    """The parts that these models were trained with in more than one version. Their scores are then not comparable."""
    seen: dict[str, set[int]] = {}
    for versions in models:
        for part, version in versions.items():
            seen.setdefault(part, set()).add(version)
    return sorted(part for part, found in seen.items() if len(found) > 1)
