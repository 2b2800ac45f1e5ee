"""YOLO-DoS's neck, DFC-PSIENet (section 3.2). The default fusion is gated, since the plain product barely trains."""

from torch import Tensor, nn
from torch.nn import functional as F
from ultralytics.nn.modules import C3k2, Conv

from detlab.models.detector import MapShape

WIDTHS = {4: 32, 8: 32, 16: 96, 32: 256}
# Three factors of 41 already overflow FP16, and the convolution that follows needs room too.
_LARGEST_PRODUCT = 1e4


class Dfc(nn.Module):
    """x·upsample(σ(depthwise9×1(depthwise1×9(avgpool2(x))))). Keeps (B, C, H, W)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.horizontal = nn.Conv2d(channels, channels, (1, 9), padding=(0, 4), groups=channels)
        self.vertical = nn.Conv2d(channels, channels, (9, 1), padding=(4, 0), groups=channels)

    def forward(self, x: Tensor) -> Tensor:
        attention = self.vertical(self.horizontal(F.avg_pool2d(x, 2, ceil_mode=True))).sigmoid()
        return x * F.interpolate(attention, x.shape[2:], mode="bilinear")


def fuse(mode: str, own: Tensor, others: list[Tensor]) -> Tensor:
    """`gated`: own·∏ 2σ(other). `product`: own·∏ other, as printed. `sum`: own + Σ other."""
    for other in others:
        if mode == "gated":
            own = own * (2 * other.sigmoid())
        elif mode == "product":
            own = (own * other).clamp(-_LARGEST_PRODUCT, _LARGEST_PRODUCT)
        else:
            own = own + other
    return own


class Injection(nn.Module):
    """One level: its lateral, fused with the finer lateral and the coarser result where it has them."""

    def __init__(self, stride: int, mode: str) -> None:
        super().__init__()
        width, finer, coarser = WIDTHS[stride], WIDTHS.get(stride // 2), WIDTHS.get(stride * 2)
        self.mode = mode
        self.own = Conv(width, width, 3, act=False)
        self.finer = self.coarser = None
        if finer:
            self.finer = nn.Sequential(nn.PixelUnshuffle(2), Conv(4 * finer, width), Conv(width, width, 3, act=False))
        if coarser:
            up = nn.Upsample(scale_factor=2, mode="bilinear")
            self.coarser = nn.Sequential(Conv(coarser, width), up, Conv(width, width, 3, act=False))
        self.csp = C3k2(width, width, 1, c3k=coarser is None)

    def forward(self, own: Tensor, finer: Tensor | None, coarser: Tensor | None) -> Tensor:
        others = [align(x) for align, x in ((self.finer, finer), (self.coarser, coarser)) if align is not None]
        return self.csp(fuse(self.mode, self.own(own), others))


class PsieNet(nn.Module):
    """From the backbone's four maps to those at `levels`. Nothing is built that no level reads."""

    def __init__(self, inputs: list[MapShape], levels: list[int], mode: str) -> None:
        super().__init__()
        self.strides = [shape.stride for shape in inputs]
        self.shapes = [MapShape(stride, WIDTHS[stride]) for stride in levels]
        self.laterals = nn.ModuleDict(
            {
                str(stride): nn.Sequential(Conv(channels, WIDTHS[stride]), Dfc(WIDTHS[stride]))
                for stride, channels in inputs
                if 2 * stride >= levels[0]
            }
        )
        self.fused_strides = [stride for stride in reversed(self.strides) if stride >= levels[0]]
        self.injections = nn.ModuleDict({str(stride): Injection(stride, mode) for stride in self.fused_strides})

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        laterals = {
            stride: self.laterals[str(stride)](x)
            for stride, x in zip(self.strides, maps, strict=True)
            if str(stride) in self.laterals
        }
        fused: dict[int, Tensor] = {}
        for stride in self.fused_strides:
            inject = self.injections[str(stride)]
            fused[stride] = inject(laterals[stride], laterals.get(stride // 2), fused.get(stride * 2))
        return [fused[shape.stride] for shape in self.shapes]
