"""Whether PyTorch can really use a card, and what to do where it cannot."""

import re

import torch

from detlab.study import devices, machine

INSTALL = "`python -m detlab.project.install`"
LEAST_DRIVER = {12: 525, 13: 580}
"""The first driver release for each major version of CUDA."""
_NAN_IN_FP16 = re.compile(r"\b(GTX 16[356]0|T(400|550|600|1000|1200|2000)|K40m)\b", re.IGNORECASE)
"""The cards on which Ultralytics turns FP16 training off."""


def gives_nan_in_fp16(card: str) -> bool:
    return _NAN_IN_FP16.search(card) is not None


def cuda_problem(device: str) -> str | None:
    """Run a convolution and a matrix product on a card. None if they work, else the cause and the fix.

    `torch.cuda.is_available()` is also true for a card that the build has no kernels for.
    """
    try:
        ones = torch.ones(8, 8, 3, 3, device=device)
        product = torch.conv2d(ones, ones).flatten(1)
        if (total := (product @ product).sum().item()) != 72**2 * 8**3:
            raise RuntimeError(f"a test calculation gave the wrong result {total}")
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        card, kernels = devices.gpu(device), (torch._C._cuda_getArchFlags() or "" if torch.version.cuda else "")
        cause = explain(str(error), card, devices.driver_cuda(), torch.version.cuda, kernels)
        return f"PyTorch cannot use the {card.name}: {cause} To use the CPU, set {machine.DEVICE.name}=cpu."
    return None


def explain(error: str, card: devices.Gpu, driver: tuple[int, int] | None, build: str | None, kernels: str) -> str:
    """Why an operation failed, and the fix.

    Args:
        error: PyTorch's message.
        card: The card that it ran on.
        driver: The newest CUDA version that the driver supports.
        build: The CUDA version of this PyTorch, such as "13.0"; None for a CPU build.
        kernels: The compute capabilities that it was built for, such as "sm_75 sm_80 compute_120".
    """
    if build is None:
        return f"this build of PyTorch has no CUDA. Run {INSTALL}."
    needed = int(build.partition(".")[0])
    built_for = [divmod(int(number), 10) for number in re.findall(r"sm_(\d+)", kernels)]
    capability = "{}.{}".format(*card.capability)
    if built_for and card.capability < min(built_for):
        return (
            f"the card (compute capability {capability}) is too old for this CUDA {build} build. "
            f"Run {INSTALL}, or install a build of PyTorch for an earlier CUDA."
        )
    if driver and driver[0] < needed:
        release = f" to {LEAST_DRIVER[needed]} or later" if needed in LEAST_DRIVER else ""
        return (
            f"this build needs CUDA {needed}, and the driver supports {driver[0]}.{driver[1]}. "
            f"Update the driver{release}, or run {INSTALL}, which installs a build that fits it."
        )
    if built_for and card.capability[0] > max(built_for)[0]:
        return (
            f"the card (compute capability {capability}) is too new for this CUDA {build} build. "
            f"Run {INSTALL}, or install a later build of PyTorch."
        )
    first_line = error.strip().partition("\n")[0].rstrip(".")
    if "out of memory" in error or "busy" in error:
        return f"{first_line}. `nvidia-smi` lists the programs that use it."
    return f"{first_line}. If `nvidia-smi` works, run {INSTALL}; if not, install the driver again and restart."
