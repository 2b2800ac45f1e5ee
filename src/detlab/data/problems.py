"""What is wrong with a dataset, and where."""

from collections.abc import Sequence
from dataclasses import dataclass

from detlab.errors import InputError

SHOWN = 20


@dataclass(frozen=True)
class Problem:
    file: str
    """From the dataset's folder."""
    line: int | None
    message: str
    broken: bool = True
    """False for a remark on data that can be used as it is."""
    split: str | None = None
    """Set where the fault affects one image of this split and nothing else."""
    image: str | None = None

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


def refuse(problems: Sequence[Problem], advice: str = "") -> None:
    """Raise where any of these is broken."""
    if broken := [problem for problem in problems if problem.broken]:
        lines = [f"the data has {len(broken):,} problem{'s' * (len(broken) > 1)}:", *map(str, broken[:SHOWN])]
        if len(broken) > SHOWN:
            lines.append(f"… and {len(broken) - SHOWN:,} more; `detlab inspect` lists them all.")
        raise InputError("\n".join([*lines, advice]).rstrip())
