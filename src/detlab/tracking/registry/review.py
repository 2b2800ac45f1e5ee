"""Reviews a version against the champion, and moves the champion."""

from detlab.errors import InputError, nearest
from detlab.report.limits import Check
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.tracking.registry.checks import class_check, own_checks, relative_checks
from detlab.tracking.registry.decisions import Decision, champions_in_order, current_user
from detlab.tracking.registry.rescoring import compare
from detlab.tracking.registry.review_card import Review, render
from detlab.tracking.registry.versions import CHALLENGER, CHAMPION, Registry

DESCRIPTION_LIMIT = 5000
"""The size of MLflow's column."""


def review(lab: Lab, study: Study, registry: Registry, number: str | None = None) -> Review:
    """Check the challenger, or version `number`, against the champion. The card becomes the version's description."""
    if number is not None and number not in (numbers := registry.numbers()):
        raise InputError(f"--version: '{registry.name}' has no version {number}. {nearest(number, numbers)}")
    challenger = registry.at(CHALLENGER) if number is None else registry.version(number)
    champion = registry.at(CHAMPION)
    found = Review(
        model=registry.name,
        settings=study.registry,
        champion=champion and champion.number,
        challenger=challenger and challenger.number,
        champion_evidence=champion and champion.record(),
        challenger_evidence=challenger and challenger.record(),
        decisions=registry.decisions(),
    )
    if challenger is None:
        return found
    if found.challenger_evidence is None:
        found.checks.append(Check(name="evidence", passed=False, detail="not registered by detlab", measured=False))
        return found
    found.checks += own_checks(found.challenger_evidence, study.registry)
    if found.challenger == found.champion:
        # Its description stays the card that it was promoted on.
        return found
    if champion:
        try:
            if found.champion_evidence:
                found.checks.append(class_check(found.challenger_evidence, found.champion_evidence))
            found.comparison = compare(lab, study, challenger, champion)
            found.checks += relative_checks(found.comparison, study.registry)
        except InputError as error:
            found.checks.append(Check(name="AP", passed=False, detail=f"not compared: {error}", measured=False))
    challenger.describe(render(found, DESCRIPTION_LIMIT))
    challenger.tag("detlab.gates", "failed" if found.failed else "passed")
    return found


def promote(registry: Registry, reviewed: Review, reason: str | None = None) -> Decision:
    """`reason` overrides the checks that failed."""
    if reviewed.challenger is None:
        raise InputError(f"'{registry.name}' has no challenger. Run `dvc repro` to register one.")
    if reviewed.challenger == reviewed.champion:
        raise InputError(f"Version {reviewed.champion} of '{registry.name}' is already the champion.")
    if reason is not None and not reason.strip():
        raise InputError("--override: the reason is empty. Say why the checks do not apply.")
    if reviewed.failed and reason is None:
        failures = "".join(f"\n  {check.name}: {check.detail}" for check in reviewed.failed)
        raise InputError(
            f"Version {reviewed.challenger} of '{registry.name}' was not promoted. It fails:{failures}\n"
            'To promote it anyway, run `detlab promote --override "REASON"`.'
        )
    decision = Decision(
        action="override" if reviewed.failed else "promote",
        champion=reviewed.challenger,
        previous=reviewed.champion,
        who=current_user(),
        reason=reason,
        failed=[check.name for check in reviewed.failed],
    )
    return _apply(registry, decision)


def auto_promote(registry: Registry, reviewed: Review) -> Decision | None:
    """Promote a challenger that passes, unless it has been the champion before: somebody chose to replace it."""
    if reviewed.failed or reviewed.challenger in {None, *(decision.champion for decision in reviewed.decisions)}:
        return None
    who, reason = current_user(), "registry.auto_promote is set, and every check passed"
    return _apply(
        registry,
        Decision(
            action="auto-promote", champion=reviewed.challenger, previous=reviewed.champion, who=who, reason=reason
        ),
    )


def appoint(registry: Registry, number: str) -> Decision:
    """Make the first champion, which faces no checks: it is the model to beat."""
    reason = "it is registry.first_champion"
    return _apply(
        registry, Decision(action="promote", champion=number, previous=None, who=current_user(), reason=reason)
    )


def rollback(registry: Registry, reason: str | None = None) -> Decision:
    champions, existing = champions_in_order(registry.decisions()), registry.numbers()
    earlier = [number for number in champions[:-1] if number in existing and number != champions[-1]]
    if not earlier:
        raise InputError(
            f"'{registry.name}' has had no earlier champion to restore. `detlab review` shows its history."
        )
    return _apply(
        registry,
        Decision(action="rollback", champion=earlier[-1], previous=champions[-1], who=current_user(), reason=reason),
    )


def _apply(registry: Registry, decision: Decision) -> Decision:
    if registry.aliases.get(CHAMPION) != decision.previous:
        raise InputError("Somebody moved the champion during this review. Run the command again.")
    # Recorded first, so that no interruption leaves an override without its reason.
    registry.add_decision(decision)
    registry.point(CHAMPION, str(decision.champion))
    return decision
