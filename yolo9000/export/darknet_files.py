"""A checkpoint as darknet's files: `model.weights`, with its `.cfg`, its `.names` and any `.tree`."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from espalier.backbones.factory import BackboneFactory
from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError
from espalier.inference.exporter import Exporter
from espalier.io.files import write_text
from yolo9000.darknet.cfg_files import Layer, cfg_text
from yolo9000.darknet.darknet19 import DarknetBackbone
from yolo9000.darknet.weights_files import write_weights
from yolo9000.hierarchy.tree_files import write_names, write_tree
from yolo9000.models.anchor_heads import AnchorHead
from yolo9000.models.head import TreeHead
from yolo9000.networks import load_network
from yolo9000.specs import DetectorSpec, spec_of


@dataclass(frozen=True)
class DarknetExporter(Exporter):
    checkpoint: Checkpoint
    build_backbone: BackboneFactory

    outputs = ("model.weights", "model.cfg", "model.names", "model.tree")
    takes_options = False

    def write(self, folder: Path, check_images: str | None) -> list[Path]:
        return write_darknet(self.checkpoint, self.build_backbone, folder)


def write_darknet(checkpoint: Checkpoint, build_backbone: BackboneFactory, folder: Path) -> list[Path]:
    spec = spec_of(checkpoint)
    network = load_network(spec, checkpoint, build_backbone)
    backbone = network.backbone
    has_our_additions = isinstance(spec, DetectorSpec) and (spec.neck is not None or spec.design != "darknet")
    if has_our_additions or not isinstance(backbone, DarknetBackbone):
        raise UserError(
            "Darknet can run only the paper's networks: a Darknet backbone, no neck, and model.loss.positives=1."
        )

    bias, weight = _last_convolution(network.head)
    width, height = spec.canvas or (spec.size, spec.size)
    layers: list[Layer] = [
        ("net", {"batch": 1, "subdivisions": 1, "width": width, "height": height, "channels": 3}),
        *backbone.layers(),
        ("convolutional", {"filters": bias.numel(), "size": 1, "stride": 1, "pad": 1, "activation": "linear"}),
        *_output_layers(network.head),
    ]
    files = [folder / "model.weights", folder / "model.cfg", folder / "model.names"]
    write_text(folder / "model.cfg", cfg_text(layers))
    tree = network.head.tree
    if tree.is_flat:
        write_names(folder / "model.names", tree)
    else:
        write_tree(folder / "model.tree", tree)  # with its `.names`
        files.append(folder / "model.tree")
    write_weights(folder / "model.weights", backbone.convolutions(), [bias, weight])
    return files


def _last_convolution(head: TreeHead) -> tuple[Tensor, Tensor]:
    """The head as one bias and one weight. Each anchor has its box rows, then the nodes in darknet's order."""
    order = head.tree.darknet_order()
    bias = head.class_bias[:, order]
    weight = head.class_weight[:, order]
    if isinstance(head, AnchorHead):
        return torch.cat([head.box_bias, bias], dim=1), torch.cat([head.box_weight, weight], dim=1)
    return bias, weight


def _output_layers(head: TreeHead) -> list[Layer]:
    tree_option: dict[str, object] = {} if head.tree.is_flat else {"tree": "model.tree"}
    if not isinstance(head, AnchorHead):
        return [("avgpool", {}), ("softmax", tree_option)]
    anchors = ", ".join(f"{width:.9g},{height:.9g}" for width, height in head.anchors.tolist())
    region = {"anchors": anchors, "classes": len(head.tree), "coords": 4, "num": head.anchor_count, "softmax": 1}
    return [("region", region | tree_option)]
