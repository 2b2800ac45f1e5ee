"""YOLO-DoS's Ghost-MSNFCA (section 3.1): multi-scale enhancement, then attention in two domains."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from ultralytics.nn.modules import Conv

KERNELS = (3, 5, 7, 9, 11)


class Enhancement(nn.Module):
    """One branch of MSNFE: F = depthwise(x), then F + F·σ(conv(relu(conv(F)))). Keeps (B, C, H, W)."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=channels)
        self.weights = nn.Sequential(
            nn.Conv2d(channels, channels, 1), nn.ReLU(), nn.Conv2d(channels, channels, 1), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        features = self.depthwise(x)
        return features + features * self.weights(features)


class Dcam(nn.Module):
    """Y = depthwise3×3(F)·P·H, with P = σ(conv7×7([mean F, max F])) and H = σ(conv1×1(F − avgpool3×3(F))).

    In `cascade`, H is taken from F·P. `sam` has P alone, and `fam` H alone.
    """

    def __init__(self, channels: int, mode: str) -> None:
        super().__init__()
        self.cascade = mode == "cascade"
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3) if mode != "fam" else None
        self.frequency = nn.Conv2d(channels, channels, 1) if mode != "sam" else None

    def forward(self, features: Tensor) -> Tensor:
        out = self.depthwise(features)
        if self.spatial is not None:
            pooled = torch.cat([features.mean(1, keepdim=True), features.amax(1, keepdim=True)], 1)
            spatial = self.spatial(pooled).sigmoid()
            out = out * spatial
            if self.cascade:
                features = features * spatial
        if self.frequency is not None:
            out = out * self.frequency(features - F.avg_pool2d(features, 3, 1, 1)).sigmoid()
        return out


class Msnfca(nn.Module):
    """x + BN(conv1×1(concat(DCAM(MSNFE(x_i))))), over slices x_i of the channels. Keeps (B, C, H, W)."""

    def __init__(self, channels: int, branches: int, mode: str) -> None:
        super().__init__()
        self.widths = [channels // branches + (index < channels % branches) for index in range(branches)]
        self.branches = nn.ModuleList(
            nn.Sequential(Enhancement(width, kernel), Dcam(width, mode))
            for width, kernel in zip(self.widths, KERNELS, strict=False)
        )
        self.merge = Conv(channels, channels, 1, act=False)
        # Close to the identity at first, or its untrained output would be as large as the map that it enhances.
        nn.init.constant_(self.merge.bn.weight, 0.1)

    def forward(self, x: Tensor) -> Tensor:
        slices = x.split(self.widths, 1)
        return x + self.merge(torch.cat([branch(part) for branch, part in zip(self.branches, slices, strict=True)], 1))
