"""What `evaluate` does with one model: its scores, and the look inside it that the report's figures need."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from detlab.data.images import Image, read_image, resize_to_fit
from detlab.data.record import Dataset
from detlab.deploy.inference.evaluation import evaluate, open_stored
from detlab.models import stored
from detlab.models.detector import Detector
from detlab.models.size import measure
from detlab.models.yolo_ds import GatedCsp
from detlab.score import examples
from detlab.score.result import RunResult
from detlab.study.evaluate import EvaluateSettings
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


def evaluate_model(
    job: Job, model: Path, dataset: Dataset, images: Path, settings: EvaluateSettings, key: str, folder: Path
) -> RunResult:
    """Scores the stored model in the folder `model`, and writes everything that the report needs into `folder`."""
    val, test = dataset.splits["val"], dataset.splits.get("test") if job.name in settings.test else None
    runner = open_stored(model)
    evaluation = evaluate(runner, dataset, images, settings, predictions=True)
    examples.store_analysis(folder, evaluation, images, settings)

    detector, card = stored.load(model, trust=True)
    shown = [read_image(images / val.files[image]) for image in examples.choose(val)]
    np.savez_compressed(folder / examples.PROBES, allow_pickle=False, **probe(detector.eval(), shown, card.image_size))
    result = RunResult(
        key=key,
        name=job.name,
        seed=job.seed,
        teacher=job.teacher,
        protocol=evaluation.protocol,
        val=evaluation.all_scores(),
        test=evaluate(runner, dataset, images, settings, test).all_scores() if test else None,
        input_size=runner.description.frame,
        **vars(measure(detector, card.image_size)),
    )
    result.write(folder)
    return result
