"""timm's GhostNetV3, made quicker to train. Its weights, its arithmetic and its folding are timm's."""

from typing import Any

from timm.models.ghostnet import ghostnetv3_100
from torch import Tensor, nn

from detlab.models.surgery import replace_modules


class ChannelScale(nn.Conv2d):
    """A depthwise 1×1 convolution as the product that it is. PyTorch's CPU kernel runs one a channel at a time."""

    def forward(self, x: Tensor) -> Tensor:
        if self.stride != (1, 1):
            x = x[:, :, :: self.stride[0], :: self.stride[1]]
        return x * self.weight.view(-1, 1, 1).to(x.dtype)


def _as_product(conv: nn.Module) -> nn.Module | None:
    if not isinstance(conv, nn.Conv2d) or conv.kernel_size != (1, 1) or conv.groups == 1:
        return None
    scale = ChannelScale(conv.in_channels, conv.out_channels, 1, conv.stride[0], groups=conv.groups, bias=False)
    scale.weight = conv.weight
    return scale


def ghostnet() -> Any:
    network = ghostnetv3_100(num_classes=0)
    replace_modules(network, _as_product)
    return network
