"""Colour augmentation of a whole batch, on the training device."""

import torch
from torch import Tensor


def recolour(pixels: Tensor, changes: Tensor) -> Tensor:
    """(B, H, W, 3) bytes to (B, H, W, 3) in 0…1, with each image's HSV changed.

    `changes` is (B, 3): a turn of the hue as a share of the circle, and factors for the saturation and the value.
    """
    turn, saturate, brighten = changes[:, :, None, None].unbind(1)
    red, green, blue = (channel.float() for channel in pixels.unbind(3))
    peak = torch.maximum(torch.maximum(red, green), blue)
    chroma = peak - torch.minimum(torch.minimum(red, green), blue)
    # The hue in sixths of the circle, times the chroma.
    sector = torch.where(
        peak == red, green - blue, torch.where(peak == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    hue = sector / (6 * chroma.clamp(min=1)) + turn
    hue = 6 * (hue - hue.floor())
    value = (peak * (brighten / 255)).clamp(max=1)
    drop = value * (chroma * saturate / peak.clamp(min=1)).clamp(max=1)
    distances = (2 - (hue - 3).abs(), (hue - 2).abs() - 1, (hue - 4).abs() - 1)
    return torch.stack([value - drop * distance.clamp(0, 1) for distance in distances], 3)
