"""The record of who made which version the champion, and why. It lives in the registered model's tags alone."""

import getpass
import subprocess
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

PREFIX = "detlab.decision."


class Decision(BaseModel):
    format: Literal[1] = 1
    action: Literal["promote", "override", "auto-promote", "rollback", "moved in MLflow"]
    champion: str | None
    """The version that is the champion afterwards."""
    previous: str | None
    who: str
    when: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    reason: str | None = None
    failed: list[str] = []
    """The checks that were overridden."""


def read_decisions(tags: dict[str, str]) -> list[Decision]:
    return [Decision.model_validate_json(tags[key]) for key in sorted(tags) if key.startswith(PREFIX)]


def champions_in_order(decisions: list[Decision]) -> list[str | None]:
    """The champions, oldest first, without those that were rolled back. A second rollback thus goes further back."""
    champions: list[str | None] = []
    for decision in decisions:
        if decision.action == "rollback":
            while champions and champions[-1] != decision.champion:
                champions.pop()
        else:
            champions.append(decision.champion)
    return champions


def current_user() -> str:
    email = subprocess.run(["git", "config", "user.email"], capture_output=True, text=True).stdout.strip()
    return f"{getpass.getuser()} <{email}>" if email else getpass.getuser()
