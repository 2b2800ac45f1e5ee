"""Runs one stage for DVC, with the guards that every stage needs."""

from contextlib import nullcontext

from detlab.errors import InputError
from detlab.files import write_text
from detlab.stages import check, identity, inputs
from detlab.stages.dvc_process import exit_with_dvc
from detlab.study import dag, devices
from detlab.study.lab import Lab


def run_stage(lab: Lab, stage: str, args: list[str]) -> None:
    exit_with_dvc()
    refusal = lab.refusal(f"{stage}@{'-'.join(args)}" if args else stage)
    refusal.unlink(missing_ok=True)
    try:
        _run(lab, stage, args)
    except InputError as error:
        write_text(refusal, str(error))
        raise


def _run(lab: Lab, stage: str, args: list[str]) -> None:
    dag.refuse_outdated(lab)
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
        identity.forget_finished(lab, study)
