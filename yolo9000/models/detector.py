"""A backbone with the WordTree head, and perhaps a neck between them."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from espalier.backbones.base import Backbone, as_input
from espalier.backbones.cpu_layers import use_cpu_layers
from espalier.backbones.initialising import without_random_weights
from espalier.checkpoints.checkpoint import Checkpoint
from yolo9000.models.head import WordTreeHead
from yolo9000.models.neck import GlobalAveragePool, Neck, NeckSettings
from yolo9000.wordtree import WordTree

WEIGHTS_PREFIX = "detector."  # in a checkpoint


class Detector(nn.Module):
    def __init__(self, backbone: Any, head: WordTreeHead, neck: nn.Module | None = None) -> None:
        super().__init__()
        self.backbone, self.head = backbone.to(memory_format=torch.channels_last), head
        self.neck = neck or nn.Identity()

    @classmethod
    def from_spec(cls, spec: dict[str, Any], build_backbone: Callable[[], Backbone]) -> Detector:
        """Without anchors it is a classifier: its one box is always the whole image."""
        backbone, tree = build_backbone(), WordTree(**spec["tree"])
        neck: Any = spec["neck"] and Neck(backbone.channels, NeckSettings(**spec["neck"]))
        anchors = torch.tensor(spec["anchors"]) / backbone.stride
        if not len(anchors):
            neck, anchors = GlobalAveragePool(backbone.channels), torch.ones(1, 2)
        head = WordTreeHead((neck or backbone).channels, anchors, tree, spec["reach"])
        head.softmax.close_untrained_groups(list(spec["nodes"].values()))
        if isinstance(neck, GlobalAveragePool):
            head.start_quietly(objectness=1 - 1e-9)
            head.box_weight.requires_grad = head.box_bias.requires_grad = False
        elif neck:
            use_cpu_layers(neck, tile=5)
            head.start_quietly(objectness=0.01)
        return cls(backbone, head, neck)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, build_backbone: Callable[[], Backbone]) -> Detector:
        with without_random_weights():
            detector = cls.from_spec(checkpoint.spec, build_backbone).requires_grad_(False)
        checkpoint.load_into(detector, WEIGHTS_PREFIX)
        return detector.eval()

    @property
    def is_classifier(self) -> bool:
        return isinstance(self.neck, GlobalAveragePool)

    def maps(self, images: Tensor) -> Tensor:
        """RGB from 0 to 255 (B, H, W, 3) to the backbone's output (B, H / stride, W / stride, C)."""
        return self.backbone(as_input(images, self.backbone)).permute(0, 2, 3, 1)

    def features(self, maps: Tensor) -> Tensor:
        """The head's input, which is always float32."""
        return self.neck(maps.float()).float()

    def forward(self, images: Tensor) -> Tensor:
        return self.features(self.maps(images))

    def for_inference(self, dtype: torch.dtype) -> Detector:
        """A faster copy that cannot be trained. It shares the head."""
        return Detector(self.backbone.fused(dtype), self.head, copy.deepcopy(self.neck).eval())
