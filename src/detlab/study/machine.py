"""Settings that belong to a machine and not to a study. Every environment variable is declared here."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Variable:
    name: str
    meaning: str

    def get(self) -> str | None:
        return os.environ.get(self.name) or None


DATA = Variable(
    "DETLAB_DATA",
    "Where this machine keeps the folder that `data.source` names. "
    "For `data.merge.NAME`, it is `DETLAB_DATA_NAME`, in capitals",
)
CACHE = Variable("DETLAB_CACHE", "The cache that labs share: downloads, decoded images, compiled kernels")
RESUME = Variable("DETLAB_RESUME", "Where unfinished trainings keep their state, such as a mounted drive")
DEVICE = Variable("DETLAB_DEVICE", "Where PyTorch runs: `cpu`, `cuda` or `cuda:N`; by default a GPU if there is one")
WORKERS = Variable("DETLAB_WORKERS", "Processes that load a training's images; by default up to 8 on a GPU, else none")
TORCHRUN = Variable("DETLAB_TORCHRUN", "Arguments for `torchrun`, to train each run on several GPUs or machines")
THREADS = Variable("OMP_NUM_THREADS", "CPU threads for one stage; by default every core that it may use")
MLFLOW = Variable("MLFLOW_TRACKING_URI", "A team's MLflow server, in place of the lab's SQLite database")
PREFECT = Variable("PREFECT_API_URL", "A team's Prefect server")
MONGODB = Variable("FIFTYONE_DATABASE_URI", "A team's MongoDB, in place of the lab's own")
RAY = Variable("RAY_ADDRESS", "A Ray cluster for `detlab run`")


def cache_folder() -> Path:
    return Path(CACHE.get() or platformdirs.user_cache_dir("detlab")).expanduser()


def threads() -> int:
    """The CPU threads that this process should use."""
    return int(THREADS.get() or len(os.sched_getaffinity(0)))


def quieten_libraries() -> None:
    """Turn off telemetry, update checks and self-installation, for this process and its children only."""
    os.environ.update(
        DO_NOT_TRACK="true",
        DVC_NO_ANALYTICS="1",
        FIFTYONE_DO_NOT_TRACK="true",
        HF_HUB_DISABLE_TELEMETRY="1",
        MLFLOW_DISABLE_TELEMETRY="true",
        NNCF_CI="1",
        OPENVINO_TELEMETRY_OPTOUT="1",
        ORT_DISABLE_TELEMETRY="1",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        RAY_USAGE_STATS_ENABLED="0",
        YOLO_AUTOINSTALL="0",
        YOLO_OFFLINE="true",
    )
    defaults = {
        # Importing Ultralytics would otherwise leave the process with one thread.
        THREADS.name: str(threads()),
        "TORCHINDUCTOR_CACHE_DIR": str(cache_folder() / "compiled"),
        "YOLO_CONFIG_DIR": str(cache_folder()),
        "YOLO_VERBOSE": "false",
    }
    if "OMP_WAIT_POLICY" not in os.environ:
        # OpenMP's idle threads spin 30 times as long by default, which starves the working ones on a busy machine.
        defaults["GOMP_SPINCOUNT"] = "10000"
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    # Ultralytics falls back to /tmp or the working folder where its own folder's parent is missing.
    # Where the cache cannot be made, whatever needs it says so.
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
