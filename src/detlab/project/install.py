"""Install the builds of PyTorch, ONNX Runtime and TensorRT that fit this machine's NVIDIA driver and cards.

Example: python -m detlab.project.install

A GPU part that cannot be installed is named at the end, and the others are still installed.
"""

# `make setup` runs this file before anything is installed, so it imports only the standard library.
import argparse
import re
import subprocess
import sys
import tempfile
from importlib import invalidate_caches, metadata
from pathlib import Path
from typing import NamedTuple


class Build(NamedTuple):
    """What belongs to one major version of CUDA."""

    oldest_driver: int
    oldest_card: float
    """A compute capability, as is the next."""
    newest_card: float
    torch_backend: str
    """uv's name for PyTorch's build."""
    torch: str
    """The releases that have this build. PyTorch 2.15 dropped CUDA 12."""
    onnxruntime: str
    tensorrt: str


BUILDS = {
    13: Build(
        580, 7.5, float("inf"), "cu130", "torch>=2.11", "onnxruntime-gpu>=1.29,<1.33", "tensorrt-cu13>=10.13,<12"
    ),
    12: Build(525, 5.0, 9.0, "cu126", "torch>=2.11,<2.15", "onnxruntime-gpu>=1.22,<1.27", "tensorrt-cu12>=10.13,<12"),
}
"""The better one first."""
LOCKED_CUDA = 13
OLDEST_TENSORRT_CARD = 7.5
JETSON = Path("/etc/nv_tegra_release")
_CUDA_PACKAGES = re.compile(r"(torch|torchvision|triton|cuda-.*|nvidia-(?!ml-py|modelopt).*)==")
"""The lines of the lock file that belong to one build of PyTorch."""


class Cards(NamedTuple):
    driver: int = 0
    capabilities: tuple[float, ...] = ()
    problem: str | None = None
    """Why no GPU part is installed, on a machine that has a GPU."""

    @property
    def builds(self) -> list[int]:
        """The versions of CUDA that run here: those that serve the most cards, the better one first."""
        served = {
            cuda: sum(build.oldest_card <= card <= build.newest_card for card in self.capabilities)
            for cuda, build in BUILDS.items()
            if self.driver >= build.oldest_driver
        }
        return [cuda for cuda, count in served.items() if count and count == max(served.values())]


def find_cards() -> Cards:
    if JETSON.exists():
        return Cards(problem="On a Jetson, PyTorch and TensorRT come from JetPack. See docs/install.md.")
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=60)
    except FileNotFoundError:
        return Cards()
    except (OSError, subprocess.TimeoutExpired) as error:
        return Cards(problem=f"nvidia-smi did not answer: {error}")
    rows = re.findall(r"^(\d+)[\d.]*, *(\d+\.\d+)", answer.stdout, re.MULTILINE)
    if not rows:
        said = (answer.stdout + answer.stderr).strip().partition("\n")[0]
        return Cards(problem=f"nvidia-smi lists no usable card. Install NVIDIA's driver 580 or later. It said: {said}")
    cards = Cards(int(rows[0][0]), tuple(float(capability) for _, capability in rows))
    if cards.builds:
        return cards
    fixed = cards._replace(driver=max(build.oldest_driver for build in BUILDS.values()))
    fix = f"Install NVIDIA's driver {fixed.driver} or later." if fixed.builds else "The card is too old."
    found = f"driver {cards.driver} with compute capability {', '.join(map(str, cards.capabilities))}"
    return cards._replace(problem=f"No build of PyTorch runs on {found}. {fix}")


def _requirements(package: str) -> list[str] | None:
    """None if the package is not installed."""
    invalidate_caches()
    try:
        return metadata.requires(package) or []
    except metadata.PackageNotFoundError:
        return None


def installed_cuda() -> int | None:
    """The CUDA that the installed PyTorch was built for. It is read as text, since a wrong build may not import."""
    if _requirements("torch") is None:
        return None
    versions = metadata.distribution("torch").locate_file("torch/version.py").read_text()
    found = re.search(r"^cuda\b.*= *.(\d+)", versions, re.MULTILINE)
    return int(found[1]) if found else None


def _run(tool: str, *arguments: str | Path) -> bool:
    return subprocess.run([sys.executable, "-m", tool, *arguments]).returncode == 0


def _pip(command: str, *arguments: str | Path) -> bool:
    return _run("pip", command, "--quiet", *arguments)


def _install_exactly(pins: list[str], scratch: Path) -> None:
    (scratch / "pins.txt").write_text("\n".join(pins))
    # Compiling every module would take most of the time, and Python compiles those that are used.
    if not _pip("install", "--no-deps", "--no-compile", "--requirement", scratch / "pins.txt"):
        sys.exit("detlab: the locked packages could not be installed. pip's message is above.")


def _install_torch(build: Build, wanted: list[str], constraints: Path) -> bool:
    """uv knows where PyTorch publishes each build."""
    again = ("--reinstall-package", "torch", "--reinstall-package", "torchvision")
    options = ("--python", sys.executable, "--torch-backend", build.torch_backend, "--constraint", constraints)
    return _pip("install", "--constraint", constraints, "uv") and _run(
        "uv", "pip", "install", *options, *again, *wanted
    )


def _swap_onnxruntime(build: Build, scratch: Path) -> bool:
    """Both packages write the same folder, so both are removed first. That waits until the new one is downloaded."""
    if not _pip("download", "--no-deps", "--dest", scratch, build.onnxruntime):
        return False
    old = [name for name in ("onnxruntime", "onnxruntime-gpu") if _requirements(name) is not None]
    return (not old or _pip("uninstall", "--yes", *old)) and _pip("install", "--no-deps", *scratch.glob("*.whl"))


def install(cuda: int | None, tensorrt: bool, pins: list[str], scratch: Path) -> list[str]:
    """Install the lock file's `pins`, if any, and the GPU parts for this CUDA. Returns the parts that failed."""
    portable = [pin for pin in pins if not _CUDA_PACKAGES.match(pin)]
    other_torch = cuda not in (None, LOCKED_CUDA)
    if _requirements("onnxruntime-gpu") is not None:
        pins = [pin for pin in pins if not pin.startswith("onnxruntime==")]
    if pins:
        _install_exactly([pin for pin in pins if pin in portable or not other_torch], scratch)
    if cuda is None:
        return []
    build, constraints = BUILDS[cuda], scratch / "constraints.txt"
    constraints.write_text("\n".join(portable))
    locked = [] if other_torch else [pin for pin in pins if re.match("torch(vision)?==", pin)]
    wanted = locked or ["torchvision", build.torch]
    if installed_cuda() != cuda and not _install_torch(build, wanted, constraints):
        if pins:
            # The locked build still runs on the CPU.
            _install_exactly(pins, scratch)
        return [f"PyTorch for CUDA {cuda}, which the other GPU parts need"]
    done = {"ONNX Runtime for CUDA": _swap_onnxruntime(build, scratch)}
    if tensorrt:
        done["TensorRT"] = _pip("install", "--constraint", constraints, build.tensorrt)
        # The lock file has these already.
        extra = [line.partition(";")[0] for line in _requirements("detlab") or [] if re.search("== .modelopt.", line)]
        if extra and not pins:
            done["ModelOpt, for TensorRT's INT8"] = _pip("install", *extra)
    return [part for part, worked in done.items() if not worked]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--cuda", choices=["auto", "none", *map(str, BUILDS)], default="auto", help="by default, what the driver runs"
    )
    parser.add_argument("--lock", type=Path, metavar="FILE", help="first install the versions that this file lists")
    args = parser.parse_args(arguments)
    cards = find_cards() if args.cuda == "auto" else Cards()
    fitting = [int(args.cuda)] if args.cuda.isdigit() else cards.builds
    cuda = installed_cuda() if installed_cuda() in fitting else next(iter(fitting), None)
    tensorrt = max(cards.capabilities, default=OLDEST_TENSORRT_CARD) >= OLDEST_TENSORRT_CARD
    print(f"Installing for CUDA {cuda}." if cuda else "Installing no GPU parts.", flush=True)
    pins = args.lock.read_text().splitlines() if args.lock else []
    with tempfile.TemporaryDirectory() as scratch:
        failed = install(cuda, tensorrt, pins, Path(scratch))
    problems = [cards.problem] if cards.problem else []
    problems += [] if tensorrt else ["TensorRT is left out, since it needs a Turing card or a newer one."]
    problems += [f"Not installed: {part}. The cause is above." for part in failed]
    for problem in problems:
        print(f"detlab: {problem}", file=sys.stderr)
    if failed or cards.problem:
        print(
            f"detlab: The rest works. To try again, run `{sys.executable} -m detlab.project.install`.", file=sys.stderr
        )


if __name__ == "__main__":
    main()
