import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")

# Tests use only the stores that they make, and run the commands of the environment that they run in.
for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "FIFTYONE_DATABASE_URI", "RAY_ADDRESS"):
    os.environ.pop(name, None)
for name in ("DETLAB_DATA", "DETLAB_RESUME", "DETLAB_TORCHRUN"):
    os.environ.pop(name, None)
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["DETLAB_DEVICE"] = "cpu"

import detlab  # noqa: E402, F401  Turns the libraries' telemetry off before any test imports one.


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DETLAB_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def samples():
    """The folder of real VisDrone and COCO samples."""
    folder = Path(os.environ.get("DETLAB_SAMPLES", Path(__file__).parents[2] / "shared")).resolve() / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no real samples in {folder}; set DETLAB_SAMPLES")
    return folder


@pytest.fixture(scope="module")
def browser():
    """Chromium. Without it a test is skipped, and under CI it fails."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture(scope="session")
def run():
    """Runs a command as a user would, and checks its exit status."""

    def run(*command, cwd=None, status=0, env=None):
        done = subprocess.run(
            [str(part) for part in command], cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
