"""Each block against its equation, on numbers small enough to follow."""

import math

import pytest
import torch
from timm.models.ghostnet import ghostnetv3_100
from torch import nn
from ultralytics.nn.modules import C2f
from ultralytics.nn.modules.block import Attention

from detlab.models.backbones.ghostnet import ghostnet
from detlab.models.folding import Fp16SafeAttention, fold
from detlab.models.yolo_dos.laed import Ghost
from detlab.models.yolo_dos.msnfca import Dcam, Enhancement, Msnfca
from detlab.models.yolo_dos.psienet import Dfc, Injection, fuse
from detlab.models.yolo_ds import GatedCsp, PathGate, Projection, statistic
from detlab.study.model import ModelSettings

# One channel with mean 2 and peak 5, so d = 3 and y = 2·3 + 2 + 3 = 11.
MAP = torch.tensor([[[[0.0, 1.0], [2.0, 5.0]]]])


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def softmax(values):
    return [math.exp(value) / sum(map(math.exp, values)) for value in values]


def ds(**settings):
    return ModelSettings(model="yolo-ds-n", **{"gate_damping": False} | settings)


def centred(conv, *weights):
    """Makes a convolution a weighted sum of its inputs at the same pixel."""
    conv.weight.zero_()
    conv.weight[:, :, conv.kernel_size[0] // 2, conv.kernel_size[1] // 2] = torch.tensor(weights)
    if conv.bias is not None:
        conv.bias.zero_()


def values(tensor):
    return pytest.approx(tensor.flatten().tolist(), rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(("operator", "y"), [("dso", 11), ("mean", 2), ("max", 5)])
@pytest.mark.parametrize("folded", [False, True])
def test_dsg_is_the_sigmoid_of_a_projected_statistic(operator, y, folded):
    block = GatedCsp(C2f(1, 2), ds(msg=False, dsg_operator=operator))
    block.dsg.weight.copy_(torch.tensor([[0.1], [-0.2], [0.0]]))
    block.dsg.bias.copy_(torch.tensor([0.0, 1.0, 2.0]))
    if folded:
        block.fold()
    assert values(block.gate(MAP)) == [sigmoid(0.1 * y), sigmoid(1 - 0.2 * y), sigmoid(2)]


def test_damping_stores_the_weights_times_the_root_of_the_width():
    block = GatedCsp(C2f(4, 2), ds(msg=False, gate_damping=True))
    block.dsg.weight.fill_(0.05)
    expected = [sigmoid(4 * 11 * 0.05 / 2)] * 3
    assert values(block.gate(MAP.repeat(1, 4, 1, 1))) == expected
    block.fold()
    assert values(block.gate(MAP.repeat(1, 4, 1, 1))) == expected


def test_msg_adds_scaled_noise_in_training_only():
    gate = PathGate(1, 3, 1, ds())
    gate.logits.weight.copy_(torch.tensor([[0.1], [0.0], [-0.1]]))
    gate.noise_scale.bias.fill_(1.0)
    gate.temperature.bias.copy_(torch.tensor([0.0, 1.0, -1.0]))
    logits, temperatures = [1.1, 0, -1.1], [1.9 * sigmoid(z) + 0.1 for z in (0, 1, -1)]
    torch.manual_seed(1)
    noise = (math.log(1 + math.e) * torch.randn(3)).tolist()
    for training, added in ((True, noise), (False, [0, 0, 0])):
        torch.manual_seed(1)
        expected = softmax([(z + n) / t for z, n, t in zip(logits, added, temperatures, strict=True)])
        assert values(gate.train(training)(torch.tensor([[11.0]]))) == [3 * weight for weight in expected]


@pytest.mark.parametrize(
    ("paths", "groups", "expected"),
    [(5, 3, [0, 0, 1, 1, 2]), (8, 3, [0, 0, 0, 1, 1, 1, 2, 2]), (3, 4, [0, 1, 2]), (5, "paths", [0, 1, 2, 3, 4])],
)
def test_msg_groups_consecutive_paths_as_evenly_as_possible(paths, groups, expected):
    gate = PathGate(1, paths, 2, ds(msg_groups=groups, msg_alpha=2, msg_beta=0, msg_rescale=False)).eval()
    gate.logits.bias.copy_(torch.arange(max(expected) + 1))
    weights = softmax(range(max(expected) + 1))
    assert values(gate(torch.zeros(1, 1))) == [weights[group] for group in expected for _ in range(2)]


def test_both_gates_multiply_the_concatenation_before_the_last_convolution():
    plain = C2f(1, 2).eval()
    block = GatedCsp(plain, ds(msg_operator="max")).eval()
    block.dsg.weight.fill_(0.1)
    block.msg.logits.weight[0] = 0.21
    gates = sigmoid(1.1) * 3 * torch.tensor(softmax([0.21 * 5 / 1.05, 0, 0]))
    gated = block(MAP)
    plain.cv2.conv.weight *= gates.view(1, 3, 1, 1)
    torch.testing.assert_close(gated, plain(MAP))


def test_a_uniform_msg_leaves_the_block_as_it_was():
    plain, x = C2f(4, 8, n=3).eval(), torch.randn(2, 4, 5, 5)
    torch.testing.assert_close(GatedCsp(plain, ds(dsg=False)).eval()(x), plain(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_gates_keep_their_precision_where_the_statistic_overflows_fp16(dtype):
    block = GatedCsp(C2f(1, 2), ds(msg=False))
    block.dsg.weight.fill_(2**-18)
    y = 512 * 768 + 512 + 768
    assert statistic("dso", torch.tensor(512.0).half(), torch.tensor(1280.0).half()).isinf()
    with torch.autocast("cpu", dtype):
        assert values(block.gate((256 * MAP).to(dtype))) == [sigmoid(y / 2**18)] * 3


def test_folded_gates_stay_finite_where_a_runtime_drops_the_casts(monkeypatch):
    block = GatedCsp(C2f(2, 2), ds(msg_alpha=1, msg_beta=0)).eval()
    for projection in (block.dsg, block.msg.logits):
        projection.weight.copy_(torch.tensor([[1.0, -1.0], [2.0, 2.0], [-2.0, -2.0]]))
    block.msg.temperature.weight.fill_(-1)
    block.half()
    monkeypatch.setattr(torch, "promote_types", lambda own, _: own)
    large = (256 * MAP).half().repeat(1, 2, 1, 1)
    assert block.gate(large).isnan().any()
    block.fold()
    assert block.gate(large).flatten().tolist() == [0, 3, 0]
    assert block.gate(40 * large).flatten().tolist() == [0, 3, 0]


def test_folded_gates_are_right_in_fp16_beyond_its_range(monkeypatch):
    block = GatedCsp(C2f(1, 2), ds(msg=False))
    block.dsg.weight.fill_(2**-18)
    block.fold()
    block.fold()
    monkeypatch.setattr(torch, "promote_types", lambda own, _: own)
    expected = sigmoid((512 * 768 + 512 + 768) / 2**18)
    assert block.half().gate((256 * MAP).half()).flatten().tolist() == pytest.approx([expected] * 3, abs=1e-3)


def test_folded_attention_is_right_where_ultralytics_own_overflows_fp16():
    attention = Attention(64, num_heads=1).eval()
    large = 1000 * torch.randn(1, 64, 3, 3)
    expected = attention(large)
    assert attention.half()(large.half()).isnan().any()
    torch.testing.assert_close(Fp16SafeAttention(attention)(large.half()).float(), expected, rtol=0.01, atol=2)


@pytest.mark.parametrize(
    "case", [{"model": "yolo-ds-n"}, {"model": "yolo-dos"}, {"model": "yolo-dos", "fusion": "product"}]
)
def test_a_folded_model_in_fp16_is_finite_on_white_and_black_images(make, calibrate, case):
    detector = make(**case)
    for module in detector.modules():
        if isinstance(module, Projection):
            module.weight.normal_(std=0.01)
    images = torch.stack([torch.ones(3, 64, 64), torch.zeros(3, 64, 64)])
    # Statistics of noise alone would make any smooth image overflow, even in the stock layers.
    calibrate(detector, lambda noise: detector(0.2 * noise + torch.linspace(0.1, 0.7, len(noise)).view(-1, 1, 1, 1)))
    assert fold(detector).half()(images.half()).isfinite().all()


def test_an_enhancement_unit_adds_its_weighted_features():
    unit = Enhancement(1, 5)
    centred(unit.depthwise, 2.0)
    unit.depthwise.bias.fill_(-3)
    centred(unit.weights[0], 1.0)
    centred(unit.weights[2], 0.5)
    assert values(unit(MAP)) == [f + f * sigmoid(0.5 * max(f, 0)) for f in (-3, -1, 1, 7)]


@pytest.mark.parametrize("mode", ["sam", "fam", "cascade", "parallel"])
def test_dcam_multiplies_by_spatial_and_frequency_attention(mode):
    dcam = Dcam(2, mode)
    centred(dcam.depthwise, 2.0)
    if mode != "fam":
        centred(dcam.spatial, 0.1, -0.2)
    if mode != "sam":
        centred(dcam.frequency, 1.0, 0.0)
    # The second channel is three times the first, so over the channels the mean is 2f and the maximum 3f.
    features = [0, 1, 2, 5]
    p = [1 if mode == "fam" else sigmoid(0.1 * 2 * f - 0.2 * 3 * f) for f in features]
    seen = [f * weight for f, weight in zip(features, p, strict=True)] if mode == "cascade" else features
    h = [1 if mode == "sam" else sigmoid(f - sum(seen) / 9) for f in seen]
    expected = [2 * math.prod(factors) for factors in zip(features, p, h, strict=True)]
    assert values(dcam(torch.cat([MAP, 3 * MAP], 1))[:, 0]) == expected


def test_msnfca_splits_merges_and_adds_its_input():
    block = Msnfca(7, 5, "parallel").eval()
    kernels = [(branch[0].depthwise.in_channels, branch[0].depthwise.kernel_size[0]) for branch in block.branches]
    assert kernels == [(2, 3), (2, 5), (1, 7), (1, 9), (1, 11)]
    for parameter in block.branches.parameters():
        parameter.zero_()
    for index, (enhancement, dcam) in enumerate(block.branches):
        centred(enhancement.depthwise, 1.0)
        centred(dcam.depthwise, index + 1.0)
    block.merge.conv.weight.copy_(torch.eye(7)[:, :, None, None])
    # With zero weights every sigmoid is a half: 1.5 from MSNFE, then a quarter from DCAM.
    gains = 1 + 0.1 * 1.5 * 0.25 * torch.tensor([1, 1, 2, 2, 3, 4, 5]).view(7, 1, 1)
    x = torch.randn(1, 7, 3, 3)
    torch.testing.assert_close(block(x), x * gains)


def test_dfc_weights_its_input_by_upsampled_attention():
    dfc = Dfc(1)
    centred(dfc.horizontal, 1.0)
    dfc.horizontal.weight[0, 0, 0, 5] = -1
    centred(dfc.vertical, 0.5)
    # Pooled, the row is (2, 6). Each cell less its right neighbour, halved, is (−2, 3).
    left, right = sigmoid(-2), sigmoid(3)
    row = [1 * left, 3 * (0.75 * left + 0.25 * right), 5 * (0.25 * left + 0.75 * right), 7 * right]
    assert values(dfc(torch.tensor([1.0, 3, 5, 7]).expand(1, 1, 2, 4))) == row * 2


@pytest.mark.parametrize(
    ("mode", "expected"), [("gated", 3 * 2 * sigmoid(2) * 2 * sigmoid(-1)), ("product", -6), ("sum", 4)]
)
def test_levels_are_fused_by_the_chosen_rule(mode, expected):
    assert values(fuse(mode, torch.tensor(3.0), [torch.tensor(2.0), torch.tensor(-1.0)])) == [expected]


def test_the_plain_product_cannot_overflow_fp16():
    large = torch.tensor([300.0, 300.0]).half()
    assert fuse("product", large, [large, torch.tensor([0.0, -300.0]).half()]).tolist() == [0, -10_000]


def test_a_level_fuses_its_own_map_with_the_finer_and_the_coarser():
    level = Injection(8, "sum").eval()
    level.csp = nn.Identity()
    for conv in (level.own, level.finer[1], level.finer[2], level.coarser[0], level.coarser[2]):
        centred(conv.conv, *[1.0] + [0.0] * (conv.conv.in_channels - 1))
        conv.bn = conv.act = nn.Identity()
    finer, coarser = torch.arange(16.0).view(4, 4).expand(1, 32, 4, 4), torch.full((1, 96, 1, 1), 100.0)
    # Space-to-depth's first channel is the top left of each 2×2 cell: 0, 2, 8 and 10.
    assert values(level(MAP.expand(1, 32, 2, 2), finer, coarser)[:, 0]) == [100, 103, 110, 115]


def test_a_ghost_module_makes_half_of_its_channels_from_the_other_half():
    ghost = Ghost(2).eval()
    centred(ghost.primary.conv, 1.0, 1.0)
    centred(ghost.cheap.conv, -1.0)
    first = 3 * sigmoid(3)
    assert values(ghost(torch.tensor([1.0, 2.0]).view(1, 2, 1, 1))) == [first, -first * sigmoid(-first)]


@pytest.mark.parametrize(("classes", "groups", "hidden"), [(10, 8, 64), (10, 32, 64), (70, 16, 80)])
def test_laed_has_the_grouped_convolutions_of_the_papers_formula(make, classes, groups, hidden):
    head = make("yolo11n", classes, laed=True, laed_groups=groups).head
    for width, box, branch in zip((64, 128, 256), head.cv2, head.cv3, strict=True):
        assert isinstance(box[1], Ghost)
        assert [layer.conv.weight.numel() for layer in branch[:2]] == [
            c * hidden * 9 // groups for c in (width, hidden)
        ]
    assert values(head.cv3[0][2].bias) == [math.log(5 / classes / 80**2)] * classes


@torch.enable_grad()
def test_the_backbone_computes_and_learns_as_timms_does():
    ours, theirs = ghostnet().double(), ghostnetv3_100(num_classes=0).double()
    theirs.load_state_dict(ours.state_dict())
    images = torch.rand(2, 3, 32, 32, dtype=torch.double)
    results = []
    for network in (ours, theirs):
        out = network.blocks[:4](network.conv_stem(images))
        out.pow(3).sum().backward()
        results.append([out, *(parameter.grad for parameter in network.blocks[:4].parameters())])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("sides", [(160, 160), (320, 320), (256, 1024)])
@torch.no_grad()
def test_the_deployed_gates_pool_within_tensorrts_window_limit(monkeypatch, sides):
    """A 1280-pixel image has 320 × 320 cells at stride 4."""
    block, x = GatedCsp(C2f(2, 4), ModelSettings(model="yolo-ds-n")).eval(), torch.rand(1, 2, *sides)
    block.dsg.weight.normal_()
    x[0, 0, -1, 3], x[0, 1, 5, -1] = 2, 3
    expected, windows, pool = block.gate(x), [], torch.nn.functional.max_pool2d
    monkeypatch.setattr(torch.nn.functional, "max_pool2d", lambda x, window: windows.append(window) or pool(x, window))
    block.fold()
    torch.testing.assert_close(block.gate(x), expected)
    assert max(height * width for height, width in windows) < 100_000
