"""The checks that a challenger must pass. A figure that is missing passes nothing."""

from collections.abc import Iterator

from pydantic import BaseModel

from detlab.data.classes import list_classes, match_classes
from detlab.report.limits import Check, limit_checks
from detlab.study.registry import RegistrySettings
from detlab.tracking.registry.version_record import Accuracy, VersionRecord


class Comparison(BaseModel):
    """Both models' accuracy on the same images and the same classes."""

    challenger: Accuracy
    champion: Accuracy
    note: str = ""


def own_checks(record: VersionRecord, settings: RegistrySettings) -> list[Check]:
    """The checks that apply whether or not there is a champion."""
    scores = {"": record.accuracy.AP} | {f" on {row.target}": row.AP for row in record.exports if row.AP is not None}
    where = min(scores, key=lambda place: scores[place] or 0)
    if (lowest := scores[where]) is None:
        accurate = Check(name="lowest AP", passed=False, detail="the images hold no object to find", measured=False)
    else:
        detail = f"{lowest:.2f}{where}; at least {settings.min_ap:g}"
        accurate = Check(name="lowest AP", passed=lowest >= settings.min_ap, detail=detail)
    return [accurate, *limit_checks(record.exports, record.weights_mb, settings)]


def class_check(challenger: VersionRecord, champion: VersionRecord) -> Check:
    """An application that uses the champion may depend on any of its classes."""
    match = match_classes(champion.class_names, challenger.class_names)
    detail = (
        f"lacks the champion's {list_classes(match.only_source)}" if match.only_source else "has all of the champion's"
    )
    if match.only_target:
        detail += f"; adds {list_classes(match.only_target)}"
    return Check(name="classes", passed=not match.only_source, detail=detail)


def relative_checks(comparison: Comparison, settings: RegistrySettings) -> Iterator[Check]:
    new, old = comparison.challenger, comparison.champion
    if new.AP is None or old.AP is None:
        yield Check(name="AP", passed=False, detail="the images hold no object to find", measured=False)
        return
    if settings.min_gain == 0:
        yield Check(name="AP", passed=round(new.AP - old.AP, 9) > 0, detail=f"{new.AP - old.AP:+.2f}; more than 0")
    else:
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
