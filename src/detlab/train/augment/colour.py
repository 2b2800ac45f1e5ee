"""Colour augmentation of a whole batch, on the training device."""

import torch
from torch import Tensor


def recolour(pixels: Tensor, changes: Tensor) -> Tensor:
    """(B, H, W, 3) bytes to (B, H, W, 3) in 0…1, with each image's HSV changed.

    `changes` is (B, 3): a turn of the hue as a share of the circle, and factors for the saturation and the value.
    """
    turn, saturate, brighten = changes[:, :, None, None].unbind(1)
    red, green, blue = (channel.float() for channel in pixels.unbind(3))
    peak = torch.maximum(red, green).clamp_(min=blue)
    chroma = peak - torch.minimum(red, green).clamp_(max=blue)
    # 1 where the channel is the peak, else 0. On a CPU, blending by these is several times faster than `where`.
    is_red, is_green = ((channel - peak).clamp_(min=-1).add_(1) for channel in (red, green))
    # The hue in sixths of the circle, times the chroma.
    sector = (red - green).add_(chroma, alpha=4).lerp_((blue - red).add_(chroma, alpha=2), is_green)
    hue = sector.lerp_(green - blue, is_red).div_(chroma.clamp(min=1).mul_(6)).add_(turn)
    hue = hue.sub_(hue.floor()).mul_(6)
    value = (peak * (brighten / 255)).clamp_(max=1)
    drop = chroma.mul_(saturate).div_(peak.clamp_(min=1)).clamp_(max=1).mul_(value)
    distances = ((hue - 3).abs_().neg_().add_(2), (hue - 2).abs_().sub_(1), (hue - 4).abs_().sub_(1))
    return torch.stack([value - distance.clamp_(0, 1).mul_(drop) for distance in distances], 3)
