"""Runs one stage for DVC, with the guards that every stage needs."""

import os
import threading
import time
from contextlib import nullcontext, suppress

import psutil

from detlab.errors import InputError
from detlab.files import write_text
from detlab.stages import check, inputs, train
from detlab.study import devices
from detlab.study.lab import Lab


def run_stage(lab: Lab, stage: str, args: list[str]) -> None:
    _exit_with_dvc()
    refusal = lab.refusal(f"{stage}@{'-'.join(args)}" if args else stage)
    refusal.unlink(missing_ok=True)
    try:
        _run(lab, stage, args)
    except InputError as error:
        write_text(refusal, str(error))
        raise


def _run(lab: Lab, stage: str, args: list[str]) -> None:
    if stage == "check":
        check.run(lab)
        return
    study = inputs.frozen_study(lab)
    module = inputs.module_of(stage)
    if stage == "publish":
        module.run(lab, study)
        return
    inputs.verify(lab, study, stage, *args[:1])
    # `benchmark` takes the device for itself.
    with nullcontext() if stage == "benchmark" else devices.using(devices.torch_device()):
        module.run(lab, study, *args)
    inputs.verify(lab, study, stage, *args[:1])
    if stage == "evaluate":
        train.forget_finished(lab, study)


def _exit_with_dvc() -> None:
    """A stage that outlived a killed DVC would work beside its own replacement, and never be recorded."""
    if "DVC_STAGE" not in os.environ:
        return
    watched = []
    for ancestor in psutil.Process().parents():
        watched.append(ancestor)
        if "DVC_STAGE" not in ancestor.environ():
            break

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while all(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in watched):
                time.sleep(0.5)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
