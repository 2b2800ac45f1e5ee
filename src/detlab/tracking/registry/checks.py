"""The checks that a challenger must pass. A figure that is missing passes nothing."""

from collections.abc import Iterator

from pydantic import BaseModel

from detlab.study.registry import RegistrySettings
from detlab.tracking.registry.version_record import Accuracy, VersionRecord


class Check(BaseModel):
    name: str
    passed: bool
    detail: str
    measured: bool = True


class Comparison(BaseModel):
    """Both models' accuracy on the same images."""

    challenger: Accuracy
    champion: Accuracy
    note: str = ""


def own_checks(evidence: VersionRecord, settings: RegistrySettings) -> Iterator[Check]:
    """The study's constraints, which hold whether or not there is a champion."""
    if evidence.exports:
        failed = [row.target for row in evidence.exports if row.passed is False]
        verified = [row.target for row in evidence.exports if row.passed]
        detail = f"failed on {', '.join(failed)}" if failed else f"verified on {', '.join(verified) or 'no target yet'}"
        passed = bool(verified) and not failed
        yield Check(name="exports", passed=passed, detail=detail, measured=bool(failed or verified))
    for target, limit in settings.max_latency_ms.items():
        name = f"latency on {target}"
        if (latency := evidence.latency_ms(target)) is None:
            yield Check(name=name, passed=False, detail=f"not measured; at most {limit:g} ms", measured=False)
        else:
            yield Check(name=name, passed=latency <= limit, detail=f"{latency:.2f} ms; at most {limit:g}")
    if (largest := settings.max_size_mb) is not None:
        size = evidence.size_mb
        yield Check(name="size", passed=size <= largest, detail=f"{size:.2f} MB; at most {largest:g}")


def relative_checks(comparison: Comparison, settings: RegistrySettings) -> Iterator[Check]:
    new, old = comparison.challenger, comparison.champion
    if new.AP is None or old.AP is None:
        yield Check(name="AP", passed=False, detail="the images hold no object to find", measured=False)
        return
    yield _gain("AP", new.AP - old.AP, settings.min_gain)
    if settings.max_small_drop is not None and new.APs is not None and old.APs is not None:
        yield _gain("AP on small objects", new.APs - old.APs, -settings.max_small_drop)
    if settings.max_class_drop is not None and (changes := class_changes(comparison)):
        worst = min(changes, key=changes.__getitem__)
        yield _gain("AP by class", changes[worst], -settings.max_class_drop, f" at worst, in {worst}")


def class_changes(comparison: Comparison) -> dict[str, float]:
    old = comparison.champion.per_class
    pairs = ((name, value, old.get(name)) for name, value in comparison.challenger.per_class.items())
    return {name: value - before for name, value, before in pairs if value is not None and before is not None}


def _gain(name: str, change: float, least: float, where: str = "") -> Check:
    # Rounded, so that a change of exactly the limit is not refused over the last bit of a subtraction.
    return Check(name=name, passed=round(change - least, 9) >= 0, detail=f"{change:+.2f}{where}; at least {least:+g}")
