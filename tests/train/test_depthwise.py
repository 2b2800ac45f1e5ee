import pytest
import torch
from torch import nn

from detlab.train.depthwise import FastDepthwise


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [(1, 1), (2, 2), (7, 10), (16, 16)])
@pytest.mark.parametrize(("kernel", "stride"), [((5, 5), 1), ((5, 5), 2), ((3, 3), 2), ((1, 9), 1), ((4, 4), 3)])
def test_the_gradients_are_those_of_the_convolution(kernel, stride, size, dtype):
    torch.manual_seed(0)
    layer = nn.Conv2d(24, 24, kernel, stride, [side // 2 for side in kernel], groups=24)
    x = torch.randn(3, 24, *size).contiguous(memory_format=torch.channels_last).requires_grad_()
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32), FastDepthwise(dtype):
        y = layer(x)
    assert ("Depthwise" in y.grad_fn.name()) is (kernel != (3, 3) or dtype == torch.bfloat16)
    upstream = torch.randn(y.shape)
    found = torch.autograd.grad(y, [x, *layer.parameters()], upstream.to(dtype))
    expected = torch.autograd.grad(layer.double()(x.double()), [x, *layer.parameters()], upstream.double())
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() < (1e-5 if dtype == torch.float32 else 0.02) * other.norm()
