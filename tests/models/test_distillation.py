import math
from copy import deepcopy
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from ultralytics.cfg import get_cfg
from ultralytics.nn.distill_model import DistillationModel

from detlab.errors import InputError
from detlab.models import stored
from detlab.models.checkpoint import read_checkpoint
from detlab.models.detector import Maps
from detlab.study.distill import DistillSettings
from detlab.study.schema import Student
from detlab.train.distill.channelwise import channel_divergence
from detlab.train.distill.distiller import Distiller
from detlab.train.distill.head import head_outputs
from detlab.train.distill.mgd import MaskedGeneration
from detlab.train.distill.outputs import Outputs
from detlab.train.losses.detection_loss import run_branch
from detlab.train.parts import distill_methods

CLASSES = ["car", "van", "bus"]


def distiller_of(student, teacher, **settings):
    run = Student(model="any", teacher="t", distill={"method": "mgd"} | settings)
    return Distiller(distill_methods(run), student, teacher, CLASSES, run)


def seen_by_a_method(student, teacher, images, read, **settings):
    """What `read` finds in the student's outputs and in the teacher's."""
    seen = []

    def method(*both):
        seen.extend(map(read, both))
        return torch.zeros(())

    run = Student(model="any", teacher="t", plugin="mine.py", distill={"method": "mine", **settings})
    distiller = Distiller({"mine": partial(method)}, student, teacher, CLASSES, run)
    maps = student.maps(images)
    distiller(images, maps, [run_branch(branch, maps.neck) for branch in getattr(student, "branches", [])])
    return seen


@torch.no_grad()
def test_mgd_equals_a_worked_example():
    adapter = MaskedGeneration(1, 1, mask=0.65)
    for parameter in adapter.parameters():
        parameter.zero_()
    adapter.align.weight.fill_(2)
    adapter.align.bias.fill_(1)
    adapter.first.weight[0, 0, 1] = torch.tensor([0.0, -1.0, 1.0])
    adapter.second.weight[0, 0, 1, 1] = 0.5
    torch.manual_seed(0)
    assert (torch.rand(4) >= 0.65).tolist() == [False, True, False, False]
    torch.manual_seed(0)
    # Aligned: 3 5 7 9. Masked: 0 5 0 0. Right neighbour less itself: 5 −5 0 0. ReLU, halved: 2.5 0 0 0.
    student, teacher = torch.tensor([[1.0, 2, 3, 4], [2, 1, 0, 3]]).view(2, 1, 1, 1, 4)
    assert adapter(student, teacher).item() == pytest.approx((0.5**2 + 1**2 + 0 + 3**2) / 4)


@pytest.mark.parametrize("width", [5, 8])
def test_the_merged_kernel_computes_and_learns_as_the_three_convolutions_do(width):
    adapter = MaskedGeneration(width, 12, mask=0.65).double()
    student = torch.randn(2, width, 5, 7, dtype=torch.double, requires_grad=True)
    kept = (torch.rand(2, 1, 5, 7) > 0.5).double()
    plain = adapter.second(adapter.first(adapter.align(student) * kept).relu())
    results = [
        (out, *torch.autograd.grad(out.square().sum(), [student, *adapter.parameters()]))
        for out in (adapter.generate(student, kept), plain)
    ]
    torch.testing.assert_close(*results)


def test_the_mask_hides_its_share_of_whole_pixels():
    student = torch.randn(4, 3, 50, 50, requires_grad=True)
    MaskedGeneration(3, 8, DistillSettings().mask)(student, torch.randn(4, 8, 50, 50)).backward()
    hidden = student.grad == 0
    assert torch.equal(hidden.any(1), hidden.all(1))
    assert hidden.float().mean().item() == pytest.approx(0.65, abs=0.02)


@pytest.mark.parametrize(("batch", "side", "width"), [(1, 4, 8), (5, 4, 8), (1, 16, 8), (1, 4, 64)])
@torch.no_grad()
def test_the_loss_means_the_same_at_any_batch_image_size_and_teacher_width(batch, side, width):
    adapter = MaskedGeneration(4, width, mask=0.65)
    for parameter in adapter.second.parameters():
        parameter.zero_()
    assert adapter(torch.randn(batch, 4, side, side), torch.full((batch, width, side, side), 3.0)).item() == 9


@torch.no_grad()
def test_the_term_is_alpha_times_the_sum_over_the_four_backbone_maps(make, calibrate):
    student, teacher, images = make("yolo11n"), make("yolov8n"), torch.rand(2, 3, 64, 64)
    distiller = distiller_of(student, calibrate(teacher), alpha=0.5, normalize=False)
    for parameter in distiller.parameters():
        parameter.zero_()
    x, total = images, 0
    for index, layer in enumerate(teacher.network.model[:10]):
        x = layer(x)
        total += x.square().mean() * (index in (2, 4, 6, 9))
    torch.testing.assert_close(distiller(images, student.maps(images)), 0.5 * total, rtol=1e-3, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_training_moves_the_backbone_and_the_adapters_and_never_the_teacher(make, calibrate, card, tmp_path, dtype):
    student, teacher, images = make("yolo11n"), calibrate(make("yolo11s")).train(), torch.rand(2, 3, 64, 64)
    distiller = distiller_of(student, teacher)
    distiller.teacher.to(dtype)
    before = deepcopy([teacher.state_dict(), distiller.teacher.state_dict()])
    both = torch.nn.ModuleList([student, distiller]).train().requires_grad_(True)
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype != torch.float32):
        distiller(images, student.maps(images)).backward()
    torch.optim.AdamW(both.parameters()).step()

    kernels = [*student.network.model[:11].parameters(), *distiller.parameters()]
    assert all(kernel.grad.abs().max() > 0 for kernel in kernels if kernel.ndim == 4)
    assert all(parameter.grad is None for parameter in student.network.model[11:].parameters())
    torch.testing.assert_close([teacher.state_dict(), distiller.teacher.state_dict()], before, rtol=0, atol=0)
    assert not any(parameter.requires_grad for parameter in distiller.teacher.parameters())
    assert all(key.startswith("adapters.") for key in distiller.state_dict())

    stored.save(tmp_path, student, card("yolo11n"))
    shapes = {key: value.shape for key, value in stored.read_weights(tmp_path)[0].items()}
    assert shapes == {key: value.shape for key, value in make("yolo11n").state_dict().items()}


@pytest.mark.parametrize(
    ("student", "teacher", "maps", "widths"),
    [
        ("yolo-dos", "yolo11s", "backbone", [(24, 128), (40, 256), (112, 256), (256, 512)]),
        ("yolo-dos", "yolo11s", "neck", [(96, 256), (256, 512)]),
        (
            "yolov8n",
            "yolov8n-p2",
            "both",
            [(32, 32), (64, 64), (128, 128), (256, 256), (64, 64), (128, 128), (256, 256)],
        ),
        ("yolo11n-p2", "retinanet", "neck", [(64, 256), (128, 256), (256, 256)]),
    ],
)
def test_maps_are_paired_by_stride_whatever_their_widths_and_number(make, student, teacher, maps, widths):
    student, images = make(student), torch.rand(2, 3, 64, 96)
    distiller = distiller_of(student, make(teacher), maps=maps)
    assert [(each.align.in_channels, each.align.out_channels) for each in distiller.adapters] == widths
    distiller(images, student.maps(images)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in distiller.parameters())


def test_backbone_distillation_runs_no_more_of_the_teacher(make):
    student, images = make("yolo11n"), torch.rand(2, 3, 64, 64)
    distiller, ran = distiller_of(student, make("yolo11n")), []
    for layer in distiller.teacher.network.model:
        layer.register_forward_hook(lambda layer, *_: ran.append(layer.i))
    distiller(images, student.maps(images))
    assert ran == list(range(11))


def test_a_teacher_with_no_stride_in_common_is_refused(make):
    with pytest.raises(InputError, match=r"strides \[8, 16, 32\].*\[4\]"):
        distiller_of(make("yolo-dos", levels=[4]), make("yolo11n"), maps="neck")


@pytest.mark.parametrize("name", ["yolo11s", "yolo26n"])
def test_feature_distillation_is_ultralytics_own(make, calibrate, name):
    student, teacher, images = make("yolo11n"), make(name), torch.rand(2, 3, 64, 96)
    calibrate(teacher.network)
    ours = distiller_of(student, teacher, method="feature", normalize=False)
    student.network.args = SimpleNamespace(**vars(get_cfg()) | {"imgsz": 64})
    theirs = DistillationModel(teacher.network, student.network).train()
    for adapter, projector in zip(ours.adapters, theirs.projector, strict=True):
        adapter.project.load_state_dict(projector.state_dict())
    batch = {"img": images, "batch_idx": torch.zeros(0), "cls": torch.zeros(0, 1), "bboxes": torch.zeros(0, 4)}
    expected, found = theirs.loss(batch)[0][-1], len(images) * ours(images, student.maps(images))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)
    stem = student.network.model[0].conv.weight
    gradients = [torch.autograd.grad(loss, stem)[0] for loss in (found, expected)]
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()


@pytest.mark.parametrize(
    ("model", "method"), [({"model": "yolo-ds-n"}, "feature"), ({"model": "yolo-dos", "msg": True}, "mgd")]
)
def test_a_distilled_step_compiles_to_one_graph(make, model, method):
    student = make(**model)
    distiller = distiller_of(student, make("yolo11n"), method=method)
    step = torch.compile(lambda images: distiller(images, student.maps(images)), fullgraph=True, backend="eager")
    with torch.autocast("cpu", torch.bfloat16):
        assert step(torch.rand(2, 3, 64, 64)).isfinite()


@pytest.mark.parametrize("maps", ["backbone", "neck"])
@torch.no_grad()
def test_a_method_sees_the_boxes_and_scores_that_each_model_predicts(make, calibrate, maps):
    student, teacher = calibrate(make("detlab-n", levels=[4, 16, 32])), calibrate(make("yolo11n"))
    images = torch.rand(2, 3, 64, 96)

    def read(outputs):
        levels = zip(outputs.boxes(), outputs.class_logits(), strict=True)
        return torch.cat([torch.cat([boxes, logits.sigmoid()], 1).flatten(2) for boxes, logits in levels], 2)

    for model, seen in zip(
        (student, teacher), seen_by_a_method(student, teacher, images, read, maps=maps), strict=True
    ):
        # Both detect at strides 16 and 32, whose 24 + 6 anchors come last.
        centres, sizes, scores = model(images)[..., -30:].split([2, 2, 3], 1)
        expected = torch.cat([centres - sizes / 2, centres + sizes / 2, scores], 1)
        torch.testing.assert_close(seen, expected, rtol=1e-3, atol=1e-3)


@torch.no_grad()
def test_a_coco_teachers_class_outputs_follow_their_names(make, write_checkpoint, tmp_path):
    names = [f"other {index}" for index in range(80)]
    names[5], names[70] = "Bus", "car"
    write_checkpoint(tmp_path / "coco.pt", names=names)
    student, teacher, images = (
        make("yolo11n").eval(),
        read_checkpoint(tmp_path / "coco.pt")[0],
        torch.rand(1, 3, 64, 64),
    )
    seen = seen_by_a_method(student, teacher, images, lambda outputs: outputs.class_logits()[0].flatten(2))
    for model, rows, logits in zip((student, teacher), ([0, 2], [70, 5]), seen, strict=True):
        torch.testing.assert_close(logits, model(images)[:, 4:][:, rows, :64].logit(), rtol=1e-3, atol=1e-3)

    teacher.class_names = [f"other {index}" for index in range(80)]
    for method in ("mgd", "feature", "channelwise"):
        assert distiller_of(student, teacher, method=method)(images, student.maps(images)) > 0
    with pytest.raises(InputError, match="the teacher has none of the dataset's class names"):
        seen_by_a_method(student, teacher, images, lambda outputs: outputs.class_logits())


@pytest.mark.parametrize("method", ["mgd", "channelwise", "feature"])
@torch.no_grad()
def test_the_term_does_not_depend_on_the_scale_of_the_teachers_maps(make, calibrate, monkeypatch, method):
    student, teacher = make("yolo11n"), make("yolov8n")
    distiller, images = distiller_of(student, calibrate(teacher), method=method), torch.rand(2, 3, 64, 64)
    own, maps, terms = student.maps(images), distiller.teacher.maps(images), []
    monkeypatch.setattr(Outputs, "confidence", lambda _: [level[:, 0].sigmoid() for level in maps.neck])
    for scale, shift in ((1, 0), (300, 50), (0.01, 0)):
        torch.manual_seed(0)
        changed = Maps(*([level * scale + shift for level in part] for part in maps))
        monkeypatch.setattr(distiller.teacher, "maps", lambda *_, changed=changed, **__: changed)
        terms.append(distiller(images, own).item())
    assert terms == pytest.approx([terms[0]] * 3, rel=1e-3) and terms[0] > 0.1


def test_channel_wise_divergence_equals_a_worked_example():
    # The teacher's two pixels get 3/4 and 1/4, and the student's 1/2 each. The second channel agrees.
    teacher = torch.tensor([[math.log(3), 0], [5, 5]]).view(1, 2, 1, 2)
    expected = (0.75 * math.log(1.5) + 0.25 * math.log(0.5)) / 2
    assert channel_divergence(torch.zeros(1, 2, 1, 2), teacher).item() == pytest.approx(expected)


@torch.no_grad()
def test_methods_add_up_and_a_copy_of_the_teacher_has_nothing_to_learn_from_its_head(make, calibrate):
    student, images = calibrate(make("yolo11n")), torch.rand(2, 3, 64, 64)
    maps = student.maps(images)
    outputs = images, maps, [run_branch(student.branches[0], maps.neck)]
    assert distiller_of(student, deepcopy(student), method="head")(*outputs) == pytest.approx(0, abs=1e-3)

    def term(**settings):
        torch.manual_seed(0)
        return distiller_of(student, teacher, **settings)(*outputs).item()

    teacher = calibrate(make("yolov8n"))
    alone = term(method="channelwise", alpha=2), term(method="head")
    assert min(alone) > 0.01
    assert term(method=["channelwise", "head"], alpha={"channelwise": 2}) == pytest.approx(sum(alone))


@pytest.mark.parametrize(("size", "teachers_strides"), [(128, (16, 32)), (96, (16, 32)), (256, (32,))])
@torch.no_grad()
def test_a_teacher_with_more_pixels_gives_its_boxes_in_the_students(make, size, teachers_strides):
    student, teacher, seen = make("yolo11n").eval(), make("yolo11n").eval(), []
    for level in teacher.head.cv2:  # Every side of every box is three strides from its anchor.
        level[-1].weight.zero_()
        level[-1].bias.copy_(50 * (torch.arange(64) % 16 == 3))
    run = Student(model="any", teacher="t", train={"image_size": 64}, distill={"method": "head", "teacher_size": size})
    methods = {"head": partial(lambda _, outputs: seen.extend(outputs.boxes()) or torch.zeros(()))}
    Distiller(methods, student, teacher, CLASSES, run)(
        torch.rand(1, 3, size, size), student.maps(torch.rand(1, 3, 64, 64))
    )
    for boxes, own, other in zip(seen, (8, 16)[: len(seen)], teachers_strides, strict=True):
        reach = 3 * other * 64 / size
        assert boxes.shape[2:] == (64 // own,) * 2
        assert boxes[0, :, 0, 0].tolist() == pytest.approx([own / 2 - reach] * 2 + [own / 2 + reach] * 2)


@torch.no_grad()
def test_what_a_teacher_finds_at_a_finer_stride_is_not_taught_as_background():
    def outputs(logits, finer=None):
        boxes = torch.tensor([0.0, 0, 8, 8]).view(1, 4, 1, 1) + logits.relu()
        return SimpleNamespace(class_logits=lambda: [logits], boxes=lambda: [boxes], finer=finer)

    background, finer = torch.full((1, 1, 1, 2), -9.0), torch.full((1, 1, 2, 4), -9.0)
    finer[..., 1, 3] = 3  # Inside the second of the student's two cells.
    teacher = outputs(background, outputs(finer))
    assert head_outputs(outputs(torch.tensor([-9.0, 3]).view(1, 1, 1, 2)), teacher) == pytest.approx(0, abs=1e-4)
    assert head_outputs(outputs(background), teacher) > 5
