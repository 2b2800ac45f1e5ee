"""The choices that are made for a card. The driver's answers are made up; PyTorch is real."""

import json
import shutil
from dataclasses import replace

import pytest
import torch

from detlab.errors import InputError
from detlab.study import devices
from detlab.study.train import TrainSettings
from detlab.train import compiling, hardware, trainer
from detlab.train.cuda import explain

CUDA_13 = "13.0", "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"
CUDA_12 = "12.6", "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"


@pytest.fixture
def plug_in(monkeypatch):
    def plug_in(name, capability):
        monkeypatch.setattr(devices, "gpus", lambda: [devices.Gpu(name, "GPU-0", capability)])
        monkeypatch.setenv("DETLAB_DEVICE", "cuda")
        monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

    return plug_in


@pytest.mark.parametrize(
    ("capability", "driver", "build", "error", "expected"),
    [
        ((8, 6), (13, 0), (None, ""), "", "has no CUDA. Run `python -m detlab.project.install`"),
        ((7, 5), (12, 4), CUDA_13, "", "the driver supports 12.4. Update the driver to 580 or later"),
        ((6, 1), (13, 0), CUDA_13, "", "(compute capability 6.1) is too old for this CUDA 13.0 build"),
        ((7, 0), (12, 2), CUDA_13, "", "too old"),
        ((12, 0), (13, 0), CUDA_12, "", "too new for this CUDA 12.6 build"),
        ((8, 9), (12, 2), CUDA_12, "CUDA error: out of memory\nMore.", "out of memory. `nvidia-smi` lists"),
    ],
)
def test_a_build_that_does_not_fit_is_told_its_fix(capability, driver, build, error, expected):
    assert expected in explain(error, devices.Gpu("card", "", capability), driver, *build)


@pytest.mark.skipif(bool(devices.gpus()), reason="needs a machine where CUDA really fails")
def test_a_card_that_pytorch_cannot_use_stops_the_training_with_a_message(make_trainer, plug_in):
    plug_in("Tesla T4", (7, 5))
    with pytest.raises(InputError, match=r"PyTorch cannot use the Tesla T4: .*install.* set DETLAB_DEVICE=cpu"):
        make_trainer()


OLD_DRIVER = """
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 11040; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *card, int index) { *card = index; return 0; }
int cuDeviceGetName(char *name, int size, int card) { strcpy(name, "Tesla T4"); return 0; }
int cuDeviceGetUuid(char *uuid, int card) { return 0; }
int cuDeviceGetAttribute(int *value, int which, int card) { *value = which == 75 ? 7 : 5; return 0; }
"""


@pytest.mark.skipif(not shutil.which("cc") or not torch.version.cuda, reason="needs a C compiler and a CUDA build")
def test_doctor_tries_the_card_and_names_a_driver_that_is_too_old(run, tmp_path):
    (tmp_path / "driver.c").write_text(OLD_DRIVER)
    run("cc", "-shared", "-fPIC", "-o", "libcuda.so.1", "driver.c", cwd=tmp_path)
    done = run("detlab", "doctor", "--json", cwd=tmp_path, status=1, env={"LD_LIBRARY_PATH": str(tmp_path)})
    (card,) = (check for check in json.loads(done.stdout)["checks"] if check["name"] == "GPU")
    assert not card["ok"] and "Tesla T4" in card["detail"] and "supports 11.4. Update the driver" in card["detail"]


@pytest.mark.parametrize(
    ("name", "capability", "precision"),
    [
        ("Tesla T4", (7, 5), "fp16"),
        ("NVIDIA GeForce GTX 1660 SUPER", (7, 5), "fp32"),
        ("Quadro T2000 with Max-Q Design", (7, 5), "fp32"),
        ("NVIDIA T400 4GB", (7, 5), "fp32"),
        ("NVIDIA RTX A2000", (8, 6), "bf16"),
    ],
)
def test_each_card_gets_a_precision_that_works_on_it(plug_in, name, capability, precision):
    plug_in(name, capability)
    assert hardware._precision(TrainSettings(), torch.device("cuda", 0), None) == precision


def test_a_long_run_goes_on_uncompiled_without_pythons_headers(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("CXX", "sh")
    monkeypatch.setattr(compiling.sysconfig, "get_path", lambda _: tmp_path)
    assert not compiling.compiles(TrainSettings(), 10_000, torch.device("cuda"))
    assert "python3-dev" in capsys.readouterr().out
    with pytest.raises(InputError, match="python3-dev"):
        compiling.compiles(TrainSettings(compile=True), 10, torch.device("cpu"))


def test_a_model_that_the_compiler_fails_on_trains_uncompiled(make_trainer, monkeypatch, capsys):
    def first_step(made):
        return made.run_step(0, made.loader.epoch(0)), made.objective.detector.network.model[0].conv.weight

    def backend(*_):
        raise RuntimeError("no kernel")

    expected, real = first_step(make_trainer()), torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: real(function, backend=backend))
    monkeypatch.setattr(trainer, "prepare", lambda *given: replace(hardware.prepare(*given), compiled=True))
    with torch.compiler.set_stance("default"):
        torch.testing.assert_close(first_step(make_trainer()), expected)
    assert "Training without torch.compile" in capsys.readouterr().out


def test_processes_wait_for_a_long_validation(make_trainer, monkeypatch):
    given = {}
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "run")
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda _, **options: given.update(options))
    make_trainer()
    assert given["timeout"].total_seconds() >= 3600


def test_a_worker_count_that_is_no_number_is_refused(make_trainer, monkeypatch):
    monkeypatch.setenv("DETLAB_WORKERS", "-1")
    with pytest.raises(InputError, match="DETLAB_WORKERS is '-1'"):
        make_trainer()
