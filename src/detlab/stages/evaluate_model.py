"""What `evaluate` does with one model: its scores, and the look inside it that the report's figures need."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from detlab.data.images import Image, read_image, resize_to_fit
from detlab.data.record import Dataset, Detections, Split
from detlab.deploy.inference.evaluation import detect_split
from detlab.files import write_text
from detlab.models import stored
from detlab.models.detector import Detector
from detlab.models.size import measure
from detlab.models.yolo_ds import GatedCsp
from detlab.score import examples
from detlab.score.error_analysis import DIAGNOSIS, diagnose
from detlab.score.protocols import PROTOCOLS, default_protocol, score
from detlab.score.result import DETECTIONS, RunResult, Scores
from detlab.study.evaluate import EvaluateSettings, Protocol
from detlab.study.schema import Job


def eigen_cam(activations: Tensor) -> Tensor:
    """(C, H, W) to (H, W) in 0…1: each pixel's projection on the map's first principal component."""
    pixels = activations.flatten(1).T.double().nan_to_num(0, 0, 0)
    centred = pixels - pixels.mean(0)
    heat = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    # A component's sign is arbitrary; this one points to the strong activations.
    heat = (heat if heat @ pixels.norm(dim=1) >= 0 else -heat).relu()
    return (heat / heat.max().clamp(min=1e-12)).reshape(activations.shape[1:]).float()


@torch.inference_mode()
def probe(detector: Detector, images: list[Image], image_size: int) -> dict[str, NDArray[np.generic]]:
    """Each image's Eigen-CAM, as the mean over the head's levels, and the (block, μ, d) that the gates read."""
    channels: list[Tensor] = []
    gated: list[nn.Module] = [module for module in detector.modules() if isinstance(module, GatedCsp)]

    def note(block: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        mean, peak = inputs[0][0].mean((1, 2)), inputs[0][0].amax((1, 2))
        channels.append(torch.stack([torch.full_like(mean, gated.index(block)), mean, peak - mean], 1))

    hooks = [block.register_forward_pre_hook(note) for block in gated]
    found: dict[str, NDArray[np.generic]] = {}
    for place, image in enumerate(images):
        # Stretched a little to whole strides, since a grey border would be the first component.
        pixels = torch.from_numpy(resize_to_fit(image, (image_size, image_size))).permute(2, 0, 1)[None] / 255
        height, width = (max(2, round(side / 32)) * 32 for side in pixels.shape[2:])
        levels = detector.maps(F.interpolate(pixels, (height, width), mode="bilinear")).neck
        heats = [
            F.interpolate(eigen_cam(level[0])[None, None], (height // 4, width // 4), mode="bilinear")
            for level in levels
        ]
        heat = torch.cat(heats).mean((0, 1))
        found[f"heat{place}"] = (255 * heat / heat.max().clamp(min=1e-12)).byte().numpy()
    for hook in hooks:
        hook.remove()
    return found | ({"channels": torch.cat(channels).numpy()} if channels else {})


def _under_every_protocol(dataset: Dataset, split: Split, found: Detections) -> dict[Protocol, Scores]:
    return {protocol: score(split, found, dataset.classes, protocol, dataset.format) for protocol in PROTOCOLS}


def evaluate_model(
    job: Job, model: Path, dataset: Dataset, images: Path, settings: EvaluateSettings, key: str, folder: Path
) -> RunResult:
    val, test = dataset.splits["val"], dataset.splits.get("test") if job.name in settings.test else None
    found = detect_split(model, val, images, settings)
    np.savez(folder / DETECTIONS, **vars(found))
    shown = examples.choose(val)
    write_text(folder / DIAGNOSIS, diagnose(val, found, len(dataset.classes), shown).model_dump_json())

    detector, card = stored.load(model, trust=True)
    probes = probe(detector.eval(), [read_image(images / val.files[image]) for image in shown], card.image_size)
    np.savez_compressed(folder / examples.PROBES, allow_pickle=False, **probes)
    result = RunResult(
        key=key,
        name=job.name,
        seed=job.seed,
        teacher=job.teacher,
        protocol=settings.protocol or default_protocol(dataset.format),
        val=_under_every_protocol(dataset, val, found),
        test=_under_every_protocol(dataset, test, detect_split(model, test, images, settings)) if test else None,
        **vars(measure(detector, card.image_size)),
    )
    result.write(folder)
    return result
