"""Set-up, against a stand-in for `nvidia-smi` and, where it installs, real pip with tiny packages."""

import json
import os
import tomllib
import venv
import zipfile
from pathlib import Path

import pip
import pytest

from detlab.project import install

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Makes `nvidia-smi` print this."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(install, "JETSON", tmp_path / "nv_tegra_release")

    def driver(text, status=0):
        (tmp_path / "bin/nvidia-smi").write_text(f"#!/bin/sh\nprintf '{text}\\n'\nexit {status}\n")
        (tmp_path / "bin/nvidia-smi").chmod(0o755)

    return driver


@pytest.mark.parametrize(
    ("listed", "builds", "problem"),
    [
        ("580.65.06, 7.5", [13, 12], None),
        ("590.44, 12.0", [13], None),
        ("550.54.15, 7.5", [12], None),
        ("580.65.06, 7.0", [12], None),
        ("580.65.06, 6.1\n580.65.06, 8.6", [12], None),
        ("570.86, 12.0", [], "Install NVIDIA's driver 580"),
        ("515.65.01, 8.6", [], "Install NVIDIA's driver 580"),
        ("530.30, 3.7", [], "The card is too old"),
    ],
)
def test_the_build_fits_the_driver_and_the_cards(driver, listed, builds, problem):
    driver(listed)
    cards = install.find_cards()
    assert cards.builds == builds
    assert problem in cards.problem if problem else cards.problem is None


def test_a_machine_without_a_working_driver_gets_no_gpu_parts(driver):
    assert install.find_cards() == install.Cards()
    driver("Failed to initialize NVML: Driver/library version mismatch", status=18)
    assert install.find_cards().builds == []
    assert "Driver/library version mismatch" in install.find_cards().problem
    driver("540.4.0, 8.7")
    install.JETSON.touch()
    assert install.find_cards().builds == []
    assert "JetPack" in install.find_cards().problem


def test_the_lock_file_holds_the_build_that_set_up_takes_it_for():
    assert f"nvidia-cudnn-cu{install.LOCKED_CUDA}==" in (CHECKOUT / "requirements.lock").read_text()


def test_set_up_installs_the_tensorrt_that_the_extras_name():
    extras = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert [build.tensorrt for build in install.BUILDS.values()] == [extras["tensorrt"][0], extras["tensorrt-cu12"][0]]


def write_wheel(folder, name, version, files=None):
    stem = f"{name.replace('-', '_')}-{version}"
    contents = (files or {}) | {
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    contents[f"{stem}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in (*contents, f"{stem}.dist-info/RECORD"))
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for path, text in contents.items():
            wheel.writestr(path, text)


@pytest.fixture
def set_up(tmp_path, run):
    """Runs set-up in an empty environment. Gives its messages, the packages installed, and ONNX Runtime's files."""
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "pip").symlink_to(Path(pip.__file__).parent)
    (wheels := tmp_path / "wheels").mkdir()
    write_wheel(wheels, "torch", "2.16.0", {"torch/version.py": "cuda: Optional[str] = '13.0'"})
    write_wheel(wheels, "nvidia-cudnn-cu13", "9.0")
    write_wheel(wheels, "nvidia-ml-py", "13.0")
    write_wheel(wheels, "onnxruntime", "1.32.0", {"onnxruntime/__init__.py": "", "onnxruntime/cpu_only.py": ""})
    for version in ("1.26.0", "1.32.0"):
        write_wheel(wheels, "onnxruntime-gpu", version, {"onnxruntime/__init__.py": "", "onnxruntime/cuda.py": ""})
    write_wheel(wheels, "tensorrt-cu12", "11.4")
    # This uv notes what it is asked for, and fails if the test says so.
    uv = "import json, os, sys; json.dump(sys.argv, open('uv.json', 'w')); sys.exit(int(os.environ['UV']))"
    write_wheel(wheels, "uv", "1.0", {"uv.py": uv})
    pins = ["nvidia-cudnn-cu13==9.0", "nvidia-ml-py==13.0", "onnxruntime==1.32.0", "torch==2.16.0", "uv==1.0"]
    (tmp_path / "lock").write_text("\n".join(pins))

    def set_up(uv_status=0):
        variables = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "PIP_CONFIG_FILE": os.devnull}
        variables |= {"PYTHONPATH": "", "UV": str(uv_status)}
        done = run(tmp_path / "env/bin/python", "-P", install.__file__, "--lock", "lock", cwd=tmp_path, env=variables)
        installed = {path.stem for path in packages.glob("*.dist-info")} - {"uv-1.0", "nvidia_ml_py-13.0"}
        return done.stderr, installed, {path.name for path in packages.glob("onnxruntime/*.py")}

    return set_up


def test_a_new_driver_gets_one_onnx_runtime_and_a_missing_tensorrt_stops_nothing(driver, set_up):
    driver("580.65.06, 8.9")
    said, installed, files = set_up()
    assert installed == {"torch-2.16.0", "nvidia_cudnn_cu13-9.0", "onnxruntime_gpu-1.32.0"}
    assert files == {"__init__.py", "cuda.py"}
    assert "Not installed: TensorRT" in said


def test_an_older_driver_gets_every_part_for_cuda_12(driver, set_up, tmp_path):
    driver("550.54.15, 7.5")
    said, installed, _ = set_up()
    assert installed == {"onnxruntime_gpu-1.26.0", "tensorrt_cu12-11.4"}
    asked = json.loads((tmp_path / "uv.json").read_text())
    assert (asked[asked.index("--torch-backend") + 1], asked[-1]) == ("cu126", "torch>=2.11,<2.15")
    assert "Not installed" not in said


def test_without_pytorch_for_cuda_12_the_lab_still_runs_on_the_cpu(driver, set_up):
    driver("550.54.15, 7.5")
    said, installed, _ = set_up(uv_status=1)
    assert installed == {"torch-2.16.0", "nvidia_cudnn_cu13-9.0", "onnxruntime-1.32.0"}
    assert "Not installed: PyTorch for CUDA 12" in said
