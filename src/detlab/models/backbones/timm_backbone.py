"""Any of timm's convolutional feature extractors as a backbone, and its pretrained weights."""

import logging
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn

from detlab.errors import InputError, nearest
from detlab.models.built_in import BACKBONE_STRIDES
from detlab.models.detector import Detector, MapShape, Part
from detlab.models.plugin import blaming

_PROBE = (96, 128)


class TimmBackbone(nn.Module):
    """From images to the last map at each of the strides 4 to 32. Building it downloads nothing.

    Args:
        name: A timm model, with or without the tag of its weights.
        needed: The strides that the neck reads.

    Example:
        maps = TimmBackbone("resnet18.a1_in1k", [8, 16, 32])(torch.rand(1, 3, 64, 64))
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, needed: list[int]) -> None:
        super().__init__()
        self.name, place = name, f"backbone: timm/{name}"
        if not timm.is_model(name):
            hint = nearest(name.partition(".")[0], timm.list_models())
            advice = hint if hint.startswith("Did") else "`timm.list_models()` lists them."
            raise InputError(f"{place}: timm has no such model. {advice}")
        with blaming(f"{place} cannot be built as a feature extractor"):
            self.network: Any = timm.create_model(name, features_only=True)
        last = {stride: index for index, stride in enumerate(self.network.feature_info.reduction())}
        if missing := sorted(set(needed) - last.keys()):
            raise InputError(
                f"{place} has maps at strides {sorted(last)}, and none at stride {missing[0]}, which the neck reads. "
                "Choose a backbone with a map at each stride, as convolutional ones have."
            )
        self.taps = [last[stride] for stride in BACKBONE_STRIDES if stride in last]
        channels = self.network.feature_info.channels()
        self.shapes = [MapShape(stride, channels[last[stride]]) for stride in BACKBONE_STRIDES if stride in last]
        # Stored with the weights, since a later timm may give a name without a tag other defaults.
        for buffer, key in (("mean", "mean"), ("deviation", "std")):
            self.register_buffer(buffer, torch.tensor(self.network.pretrained_cfg[key]).float().view(1, -1, 1, 1))
        with blaming(f"{place} does not take images of every size"), torch.no_grad():
            found = [tuple(level.shape[1:]) for level in self.eval()(torch.zeros(1, 3, *_PROBE))]
        if found != [(width, _PROBE[0] // stride, _PROBE[1] // stride) for stride, width in self.shapes]:
            raise InputError(f"{place} gives maps that are not an exact share of the image's size. Choose another.")
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        mean, deviation = self.mean, self.deviation
        if images.stride(1) == 1:  # Channels last, where a whole row of them broadcasts many times faster than three.
            rows = (each.expand(-1, -1, -1, images.shape[3]) for each in (mean, deviation))
            mean, deviation = (row.contiguous(memory_format=torch.channels_last) for row in rows)
        maps = self.network((images - mean) / deviation)
        channels_last = getattr(self.network, "output_fmt", None) == "NHWC"
        return [maps[tap].permute(0, 3, 1, 2) if channels_last else maps[tap] for tap in self.taps]

    def parts(self, path: str) -> list[Part]:
        """Each layer of the stem, and each stage. `path` is this module's place in its detector."""
        if list(self.network.parameters(recurse=False)):
            return [Part(f"{path}.network", "backbone")]
        names = []
        for name, child in self.network.named_children():
            if list(child.parameters()):
                names += [f"{name}.{stage}" for stage, _ in child.named_children()] if name == "blocks" else [name]
        return [Part(f"{path}.network.{name}", "backbone") for name in names]


def load_pretrained(detector: Detector) -> str:
    """Load the published weights of the detector's timm backbone, and return their `repository@commit`."""
    (backbone,) = (module for module in detector.modules() if isinstance(module, TimmBackbone))
    if not (repository := backbone.network.pretrained_cfg.get("hf_hub_id")):
        raise InputError(f"backbone: timm/{backbone.name} has no weights on Hugging Face. Set pretrained: false.")
    file = _fetch(repository)
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # It warns that the classifier is left out.
    # timm knows how each checkpoint's names map to its feature extractor's. The model's random draws stay as they were.
    with blaming(f"backbone: {file} cannot be loaded"), torch.random.fork_rng(devices=[]):
        overlay = {"file": str(file)}
        given = timm.create_model(backbone.name, features_only=True, pretrained=True, pretrained_cfg_overlay=overlay)
        backbone.network.load_state_dict(given.state_dict())
    return f"{repository}@{file.parent.name}"


def _fetch(repository: str) -> Path:
    """A copy in Hugging Face's cache is used as it is, so every seed starts from one revision, also when offline."""
    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The client raises its own errors, and those of its HTTP library.
        raise InputError(
            f"backbone: the weights of {repository} could not be downloaded ({str(error).splitlines()[0]}). Run "
            f"`hf download {repository} model.safetensors` where there is a network, and copy its cache folder "
            "(HF_HOME) here. Or set pretrained: false."
        ) from None
