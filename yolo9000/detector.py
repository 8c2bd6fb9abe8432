"""A backbone with the WordTree head."""

from typing import Any

import torch
from torch import Tensor, nn

from espalier.backbones.base import as_input
from espalier.checkpoints import Checkpoint
from espalier.components import Config, build
from espalier.errors import UserError
from yolo9000.head import WordTreeHead
from yolo9000.wordtree import WordTree

WEIGHTS_PREFIX = "detector."  # in a checkpoint


class Detector(nn.Module):
    def __init__(self, backbone: Any, head: WordTreeHead) -> None:
        super().__init__()
        self.backbone, self.head = backbone.to(memory_format=torch.channels_last), head

    @classmethod
    def from_blueprint(cls, blueprint: dict[str, Any], backbone_config: Config) -> "Detector":
        backbone = build(backbone_config, "backbone")
        anchors = torch.tensor(blueprint["anchors"]) / backbone.stride
        head = WordTreeHead(backbone.channels, anchors, WordTree(**blueprint["tree"]))
        head.softmax.close_untrained_groups(list(blueprint["nodes"].values()))
        return cls(backbone, head)

    def forward(self, images: Tensor) -> Tensor:
        """RGB bytes (B, H, W, 3) to the head's input (B, H / stride, W / stride, D), which is always float32."""
        return self.backbone(as_input(images, self.backbone)).permute(0, 2, 3, 1).float()

    def for_inference(self, dtype: torch.dtype) -> "Detector":
        """A faster copy that cannot be trained. It shares the head."""
        return Detector(self.backbone.folded(dtype), self.head)

    def load(self, checkpoint: Checkpoint) -> None:
        theirs, ours = checkpoint.blueprint.get("tree", {}), self.head.tree.as_plain()
        if (theirs.get("ids"), theirs.get("parents")) != (ours["ids"], ours["parents"]):
            raise UserError("The checkpoint was trained with another tree. Use the same labels and model.tree.")
        checkpoint.load_into(self, WEIGHTS_PREFIX)
