"""What a distillation method sees of the student and of the teacher."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from detlab.errors import InputError
from detlab.models.detector import DenseDetector, Detector


class MapPair(NamedTuple):
    """A student's map and the teacher's map that it imitates. A method with weights is made from a list of these."""

    part: str
    """`backbone` or `neck`."""
    stride: int
    student_channels: int
    teacher_channels: int


def standardize(level: Tensor) -> Tensor:
    """A (B, C, H, W) map in FP32, with each channel at zero mean and about unit variance over the batch."""
    level = level.float()
    centred = level - level.mean((0, 2, 3), keepdim=True)
    variance = centred.square().mean((0, 2, 3), keepdim=True)
    # The floor keeps a nearly dead channel's noise small, and follows the map's own scale.
    return centred * (variance + 0.01 * variance.mean() + 1e-20).rsqrt()


class HeadLayout(nn.Module):
    """Which outputs of one model's head have a partner in the other's."""

    classes: Tensor
    bins: Tensor

    def __init__(
        self,
        role: str,
        detector: Detector,
        levels: list[int],
        classes: list[int],
        strides: list[float],
        unit: float = 1,
    ) -> None:
        """`strides` are the student's, and `unit` is this model's stride in units of those."""
        super().__init__()
        self.role, self.levels, self.strides, self.unit = role, levels, strides, unit
        branches, bins = (detector.branches, detector.box_bins) if isinstance(detector, DenseDetector) else ((), ())
        self.branch_count = len(branches)
        self.register_buffer("classes", torch.tensor(classes, dtype=torch.long), persistent=False)
        self.register_buffer("bins", torch.tensor(bins).float(), persistent=False)


class Outputs:
    """One model's outputs for a batch. The student's and the teacher's lists match item by item.

    The methods give one FP32 tensor for each stride at which both heads detect. They need a `DenseDetector`. The
    teacher's head runs only when one of them is called. For an NMS-free head, they give its one-to-many branch.
    A teacher that sees a larger image gives its outputs on the student's grid.

    Attributes:
        maps: The feature maps (B, C, H, W) that `distill.maps` chooses, at the strides that both models have. Under
            mixed precision, they are in FP16 or BF16.
        finer: For a teacher that also detects at finer strides than the student, its head's outputs there.

    Example:
        def box_distance(student, teacher):
            levels = zip(student.boxes(), teacher.boxes(), teacher.confidence())
            return sum(((own - target).abs().mean(1) * weight).mean() for own, target, weight in levels)
    """

    def __init__(
        self,
        maps: list[Tensor],
        layout: HeadLayout,
        read: Callable[[str, int], list[Tensor]],
        finer: "Outputs | None" = None,
    ) -> None:
        """`read(layers, branch)` gives the output of a branch's `box_head` or `cls_head` at each of the levels."""
        self.maps, self._layout, self._read, self.finer = maps, layout, read, finer

    def class_logits(self) -> list[Tensor]:
        """(B, classes, H, W), for the classes that both models have. They are matched by name."""
        if not len(self._layout.classes):
            raise InputError(
                "distill.method: it compares class outputs, but the teacher has none of the dataset's class names. "
                "Use a teacher that was trained on these classes, or a method that reads feature maps, such as `mgd`."
            )
        return [level.index_select(1, self._layout.classes) for level in self._head("cls_head")]

    def confidence(self) -> list[Tensor]:
        """(B, H, W): the highest probability among all of this model's classes.

        As in Ultralytics' distillation, the logits of an NMS-free head's two branches are averaged.
        """
        others = [self._head("cls_head", branch) for branch in range(1, self._layout.branch_count)]
        levels = zip(self._head("cls_head"), *others, strict=True)
        return [torch.stack(branches).mean(0).amax(1).sigmoid() for branches in levels]

    def side_logits(self) -> list[Tensor]:
        """(B, 4, bins, H, W): the distribution of the distance to a box's left, top, right and bottom side.

        Models differ in their bins. YOLO26 has only one, which holds the distance itself.
        """
        return [level.unflatten(1, (4, -1)) for level in self._head("box_head")]

    def boxes(self) -> list[Tensor]:
        """(B, 4, H, W): x1, y1, x2, y2 in the student's input pixels."""
        bins, found = self._layout.bins.view(-1, 1, 1), []
        for sides, stride in zip(self.side_logits(), self._layout.strides, strict=True):
            distances = ((sides.softmax(2) * bins).sum(2) if len(bins) > 1 else sides.squeeze(2)) * self._layout.unit
            rows, columns = (torch.arange(count, device=sides.device) + 0.5 for count in sides.shape[3:])
            centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"))
            found.append(torch.cat([centres - distances[:, :2], centres + distances[:, 2:]], 1) * stride)
        return found

    def _head(self, layers: str, branch: int = 0) -> list[Tensor]:
        if not self._layout.branch_count:
            raise InputError(
                f"distill.method: it reads the head's outputs, so it needs a YOLO {self._layout.role} or another "
                "DenseDetector. Use `mgd`, which reads only feature maps."
            )
        if not self._layout.levels:
            raise InputError("distill.method: it reads both heads, but they detect at no stride in common.")
        return [level.float() for level in self._read(layers, branch)]
