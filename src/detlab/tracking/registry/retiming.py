"""Times the champion's own exports again, and compares that with what was measured when it was registered."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from detlab.data.record import Dataset
from detlab.deploy.benchmark.result import ExportResult
from detlab.errors import InputError
from detlab.study import devices
from detlab.study.lab import Lab
from detlab.study.schema import Study
from detlab.study.targets import Timing
from detlab.tracking.registry.versions import Version

REGRESSED = "detlab.regressed"


class Retiming(BaseModel):
    target: str
    hardware: str
    registered_ms: float
    now_ms: float | None
    """None where this machine lacks the hardware."""
    regressed: bool

    def __str__(self) -> str:
        if self.now_ms is None:
            return f"not timed, since this machine has no {self.hardware}"
        change = self.now_ms / self.registered_ms - 1
        verdict = "REGRESSION: " if self.regressed else ""
        return f"{verdict}{self.now_ms:.2f} ms against {self.registered_ms:.2f} ms when registered ({change:+.0%})"


def retime(lab: Lab, study: Study, champion: Version) -> list[Retiming]:
    record, found = champion.record(), []
    for row in record.exports if record else []:
        if row.p50_ms is None:
            continue
        now = _time(lab, study, champion, row)
        regressed = now is not None and now > row.p50_ms * (1 + study.registry.regression)
        found.append(
            Retiming(target=row.target, hardware=row.device, registered_ms=row.p50_ms, now_ms=now, regressed=regressed)
        )
        if now is not None:
            champion.tag(f"detlab.retimed.{row.target}", f"{datetime.now(UTC):%Y-%m-%d}: {found[-1]}")
    # Targets that another machine times keep the verdict that it gave.
    verdicts = (text for key, text in champion.tags.items() if key.startswith("detlab.retimed."))
    if any(one.now_ms is not None for one in found):
        champion.tag(REGRESSED, str(any("REGRESSION" in text for text in verdicts)).lower())
    return found


def _time(lab: Lab, study: Study, champion: Version, row: ExportResult) -> float | None:
    from detlab.deploy.benchmark.latency import time_file
    from detlab.deploy.runtimes.base import Options

    alike = (one for one in devices.present() if devices.same_hardware(devices.describe(one), row.device))
    if (device := next(alike, None)) is None or row.conditions is None or row.file is None:
        return None
    if not (lab.record.exists() and lab.images(study.data).is_dir()):
        raise InputError("The champion is timed on the validation images, and this lab lacks them. Run `dvc repro`.")
    images = [lab.images(study.data) / file for file in Dataset.load(lab.record).splits["val"].files]
    options = Options(device, row.conditions.threads, frame=row.input, half=row.precision == "fp16", trust=True)
    timing = Timing(runs=row.conditions.runs, pause_ms=row.conditions.pause_ms)
    with tempfile.TemporaryDirectory(dir=lab.state) as scratch:
        file = champion.fetch(f"exports/{row.target}", Path(scratch)) / Path(row.file).name
        return time_file(file, options, images, timing, study.evaluate).timings[0].network.p50_ms
