"""torchvision's Faster R-CNN and RetinaNet on ResNet-50 with an FPN, with their own anchors and losses.

Their input transform is left out but for its normalisation, so they see the same pixels as every other model.
"""

from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import fasterrcnn_resnet50_fpn, retinanet_resnet50_fpn_v2
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import roi_align

from detlab.models.built_in import BACKBONE_STRIDES, BUILT_IN
from detlab.models.detector import Maps, MapShape, Part, SelfTrainingDetector
from detlab.models.folding import fold_pairs
from detlab.models.torchvision_detectors.proposals import as_candidates, decode, is_larger, survivors, take
from detlab.study.model import ModelSettings

# Pairs of a proposal and a class that Faster R-CNN gives out. TensorRT's TopK stops at 3,840.
_CANDIDATES = 3000


class _OnResNet(SelfTrainingDetector):
    mean: Tensor
    deviation: Tensor

    def __init__(self, network: Any, class_count: int, levels: tuple[int, ...]) -> None:
        super().__init__()
        self.network, self.class_count = network, class_count
        self.shapes = Maps(
            [MapShape(stride, 64 * stride) for stride in BACKBONE_STRIDES], [MapShape(stride, 256) for stride in levels]
        )
        network.backbone.body.return_layers = {f"layer{index + 1}": str(index) for index in range(4)}
        for name, values in (("mean", network.transform.image_mean), ("deviation", network.transform.image_std)):
            self.register_buffer(name, torch.tensor(values).view(1, 3, 1, 1), persistent=False)

    def maps(self, images: Tensor, neck: bool = True) -> Maps[Tensor]:
        stages = self.network.backbone.body((images - self.mean) / self.deviation)
        pyramid = self.network.backbone.fpn
        levels = pyramid(dict(list(stages.items())[-len(pyramid.inner_blocks) :])) if neck else {}
        return Maps(list(stages.values()), list(levels.values()))

    def parts(self) -> list[Part]:
        return [
            Part("network.backbone.body", "backbone"),
            Part("network.backbone.fpn", "neck"),
            Part("network", "head"),
        ]

    def fold(self) -> None:
        for module in list(self.network.backbone.body.modules()):
            fold_pairs(module, [(f"conv{index}", f"bn{index}") for index in (1, 2, 3)])


def _listed(images: Tensor) -> ImageList:
    return ImageList(images, [(int(images.shape[2]), int(images.shape[3]))] * len(images))


def _anchors(generator: Any, images: Tensor, levels: list[Tensor]) -> Tensor:
    """(anchors, 4), which every image of a batch shares."""
    return generator(_listed(images[:1]), levels)[0]


class RetinaNet(_OnResNet):
    """torchvision's second version, which has the size that YOLO-DoS reports, and GroupNorm in its head."""

    def __init__(self, class_count: int, settings: ModelSettings) -> None:
        network = retinanet_resnet50_fpn_v2(weights=None, weights_backbone=None, num_classes=class_count)
        super().__init__(network, class_count, BUILT_IN[settings.model].levels)

    def losses(
        self, images: Tensor, boxes: list[Tensor], labels: list[Tensor]
    ) -> tuple[dict[str, Tensor], Maps[Tensor]]:
        maps = self.maps(images)
        outputs = {name: value.float() for name, value in self.network.head(maps.neck).items()}
        # Anchors take the maps' type, and half precision would move them by pixels.
        anchors = _anchors(self.network.anchor_generator, images, [level[:1, :1].float() for level in maps.neck])
        targets = [{"boxes": own, "labels": classes.long()} for own, classes in zip(boxes, labels, strict=True)]
        return self.network.compute_loss(targets, outputs, [anchors] * len(images)), maps

    def forward(self, images: Tensor) -> Tensor:
        levels = self.maps(images).neck
        outputs = self.network.head(levels)
        anchors = _anchors(self.network.anchor_generator, images, levels)
        boxes = decode(self.network.box_coder, outputs["bbox_regression"], anchors, images)
        return as_candidates(boxes, outputs["cls_logits"].sigmoid())

    def parts(self) -> list[Part]:
        return [*super().parts(), Part("network.head.classification_head.cls_logits", "classes retinanet")]


class FasterRcnn(_OnResNet):
    """torchvision counts the background as class 0."""

    def __init__(self, class_count: int, settings: ModelSettings) -> None:
        network = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None, num_classes=class_count + 1)
        super().__init__(network, class_count, BUILT_IN[settings.model].levels)

    def losses(
        self, images: Tensor, boxes: list[Tensor], labels: list[Tensor]
    ) -> tuple[dict[str, Tensor], Maps[Tensor]]:
        maps, listed = self.maps(images), _listed(images)
        targets = [{"boxes": own, "labels": classes.long() + 1} for own, classes in zip(boxes, labels, strict=True)]
        # Anchors take the maps' type, and half precision would move them by pixels.
        levels = {str(index): level.float() for index, level in enumerate(maps.neck)}
        proposals, first = self.network.rpn(listed, levels, targets)
        _, second = self.network.roi_heads(levels, proposals, listed.image_sizes, targets)
        return {name.removeprefix("loss_"): term for name, term in (first | second).items()}, maps

    def forward(self, images: Tensor) -> Tensor:
        levels, heads = self.maps(images).neck, self.network.roi_heads
        proposals, kept = self._propose(images, levels)
        count, classes = int(proposals.shape[1]), self.class_count
        logits, deltas = heads.box_predictor(heads.box_head(self._pool(levels, proposals)))
        scores = logits.softmax(1)[:, 1:].reshape(-1, count, classes) * kept[..., None]
        boxes = decode(heads.box_coder, deltas[:, 4:].reshape(-1, count, classes, 4), proposals[:, :, None], images)
        # Each class has a box of its own, so a candidate has a score for one class only.
        scores, best = scores.flatten(1).topk(min(_CANDIDATES, count * classes))
        labels = torch.arange(classes, device=images.device)
        own_class = labels.repeat(count)[best][..., None] == labels
        return as_candidates(take(boxes.flatten(1, 2), best), scores[..., None] * own_class.to(scores.dtype))

    def _propose(self, images: Tensor, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The RPN's best boxes (B, K, 4), and (B, K) zeros where NMS left fewer than K."""
        rpn = self.network.rpn
        objectness, deltas = rpn.head(levels)
        counts = [int(level.shape[1:].numel()) for level in objectness]
        anchors = _anchors(rpn.anchor_generator, images, levels).split(counts)
        found, ranks = [], []
        for logits, shifts, own, count in zip(objectness, deltas, anchors, counts, strict=True):
            logits, best = logits.permute(0, 2, 3, 1).flatten(1).topk(min(rpn.pre_nms_top_n(), count))
            boxes = decode(
                rpn.box_coder, take(shifts.permute(0, 2, 3, 1).reshape(-1, count, 4), best), own[best], images
            )
            has_size = ((boxes[..., 2:] - boxes[..., :2]).amin(2) >= rpn.min_size).to(boxes.dtype)
            found.append(boxes)
            ranks.append(torch.where(survivors(boxes, rpn.nms_thresh) * has_size > 0, logits.sigmoid(), -1.0))
        rank = torch.cat(ranks, 1)
        rank, best = rank.topk(min(rpn.post_nms_top_n(), int(rank.shape[1])))
        return take(torch.cat(found, 1), best), (rank >= 0).to(rank.dtype)

    def _pool(self, levels: list[Tensor], proposals: Tensor) -> Tensor:
        """Pool every box from every level and keep its own, since sorting boxes by level has no fixed shape."""
        pool = self.network.roi_heads.box_roi_pool
        image = torch.ones_like(proposals[..., :1]).cumsum(0) - 1
        regions = torch.cat([image, proposals], 2).flatten(0, 1)
        pooled = None
        for level, stride in zip(levels, BACKBONE_STRIDES, strict=False):
            own = roi_align(level, regions, pool.output_size, 1 / stride, pool.sampling_ratio)
            reaches = is_larger(regions[:, 1:], pool.canonical_scale * stride / 2**pool.canonical_level)
            pooled = own if pooled is None else torch.where(reaches[:, None, None, None], own, pooled)
        assert pooled is not None
        return pooled

    def parts(self) -> list[Part]:
        return [*super().parts(), Part("network.roi_heads.box_predictor", "classes faster-rcnn")]
