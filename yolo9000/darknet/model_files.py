"""Reading a whole model in darknet's files as if it were one of our checkpoints."""

import os
from pathlib import Path

import torch

from espalier.backbones.factory import BackboneFactory
from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError
from espalier.io.files import read_text
from espalier.settings.components import Config
from espalier.settings.defaults import default_group
from yolo9000.darknet.cfg_files import Section, parse_cfg
from yolo9000.darknet.class_files import read_classes
from yolo9000.darknet.darknet19 import DarknetBackbone
from yolo9000.darknet.weights_files import load_convolutions
from yolo9000.hierarchy.synsets import COCO_SYNSETS, VOC_CLASSES
from yolo9000.models.anchor_heads import BOX_ROWS, AnchorHead
from yolo9000.models.head import TreeHead
from yolo9000.networks import EMA_PREFIX, build_network
from yolo9000.specs import ClassifierSpec, DetectorSpec, StoredTree, TreeSpec

MAX_SIDE = 4096  # of the input in pixels, and of an anchor in cells


def read_darknet(path: Path, cfg: str | None, names: str | None) -> Checkpoint:
    """Read a detector or a classifier.

    Args:
        path: The `.weights` file.
        cfg: Its `.cfg`. By default that lies beside the weights, under the same name.
        names: A file with a class name on each line. By default, a `.names` beside the weights if there is one.
    """
    cfg_path = Path(str(cfg)).expanduser() if cfg else path.with_suffix(".cfg")
    if not cfg_path.is_file():
        raise UserError(f"{path} needs its .cfg, but there is no {cfg_path}. Put it there, or add cfg=FILE to predict.")
    text = read_text(cfg_path)
    net, _, last_convolution, output = parse_cfg(text, str(cfg_path))
    if not (last_convolution and output):
        raise UserError(f"{cfg_path} does not end in [region] or [softmax]. Darknet-19, YOLOv2 and YOLO9000 do.")
    anchors, class_count = _anchors_and_class_count(last_convolution, output)
    tree, nodes = read_classes(output, class_count, cfg_path, _names_file(path, names))

    backbone_config = default_group("backbone/darknet") | {"cfg": str(cfg_path), "text": text, "epsilon": "outside"}
    backbone = BackboneFactory(backbone_config)()
    assert isinstance(backbone, DarknetBackbone)
    canvas = [net.count("width"), net.count("height")]
    if any(side % backbone.stride or side > MAX_SIDE for side in canvas):
        raise net.refuse(f"needs a width and a height that divide by {backbone.stride}, up to {MAX_SIDE:,}")

    has_tree = "tree" in output.options
    tree_spec = TreeSpec(
        tree=StoredTree.of(tree),
        nodes=nodes,
        untrained_labels=[],
        size=max(canvas),
        fit="darknet" if anchors else "crop",
        canvas=canvas,
    )
    spec: ClassifierSpec | DetectorSpec
    if anchors:
        spec = _detector_spec(tree_spec, anchors, backbone.stride, has_tree)
    else:
        spec = ClassifierSpec(**dict(tree_spec))
    network = build_network(spec, backbone).requires_grad_(False)
    _load_weights(backbone, network.head, path)

    config = {
        "experiment": path.stem,
        "recipe": "full",
        "seed": 0,
        "data": _data_config(spec, has_tree),
        "model": default_group("model/yolo9000" if anchors else "model/darknet19"),
        "backbone": backbone_config,
    }
    return Checkpoint(config, spec.state_dict(), network.state_dict(prefix=EMA_PREFIX), step=0, results={})


def _names_file(weights_path: Path, names: str | None) -> Path | None:
    if names:
        return Path(str(names)).expanduser()
    beside_weights = weights_path.with_suffix(".names")
    return beside_weights if beside_weights.is_file() else None


def _anchors_and_class_count(last_convolution: Section, output: Section) -> tuple[list[list[float]], int]:
    """The anchors are in cells. A classifier has none."""
    filters = last_convolution.count("filters")
    if output.kind == "softmax":
        output.require("groups", "1")
        output.require("temperature", "1")
        return [], filters

    output.require("coords", "4")
    output.require("background", "0")
    if "tree" not in output.options:
        output.require("softmax", "1", default="0")
    sides = output.numbers("anchors")
    anchor_count = output.count("num", default="1")
    class_count = output.count("classes", default="20")
    if len(sides) != 2 * anchor_count or not all(0 < side < MAX_SIDE for side in sides):
        raise output.refuse(f"needs a width and a height for each of its {anchor_count} anchors")
    needed_filters = anchor_count * (BOX_ROWS + class_count)
    if filters != needed_filters:
        raise last_convolution.refuse(
            f"has {filters} filters, but {anchor_count} anchors and {class_count} classes need {needed_filters}"
        )
    return [[width, height] for width, height in zip(sides[0::2], sides[1::2], strict=True)], class_count


def _detector_spec(
    tree_spec: TreeSpec, anchors_in_cells: list[list[float]], stride: int, has_tree: bool
) -> DetectorSpec:
    box_classes = list(tree_spec.nodes)
    if has_tree:  # the file does not say which nodes had boxes. In the released YOLO9000 they are COCO's
        box_classes = [name for name in COCO_SYNSETS if name in tree_spec.nodes]
    return DetectorSpec(
        **dict(tree_spec),
        box_classes=box_classes,
        category_ids={},
        anchors=(torch.tensor(anchors_in_cells) * stride).tolist(),
        neck=None,
        design="darknet",
        reach=AnchorHead.reach,
    )


def _load_weights(backbone: DarknetBackbone, head: TreeHead, path: Path) -> None:
    """In the file, the head is one convolution. Each anchor has its box rows, and then its class rows."""
    box_rows = BOX_ROWS if isinstance(head, AnchorHead) else 0
    bias = torch.empty(head.anchor_count, box_rows + len(head.tree))
    weight = torch.empty(*bias.shape, backbone.channels)
    load_convolutions(backbone.convolutions(), path, [bias, weight])
    head.class_bias.copy_(bias[:, box_rows:])
    head.class_weight.copy_(weight[:, box_rows:])
    if isinstance(head, AnchorHead):
        head.box_bias.copy_(bias[:, :box_rows])
        head.box_weight.copy_(weight[:, :box_rows])


def _data_config(spec: ClassifierSpec | DetectorSpec, has_tree: bool) -> Config:
    """The data that `eval` scores such a model on, unless the user names other."""
    settings: Config = {"root": os.environ.get("ESPALIER_DATA", "."), "size": spec.size}
    if isinstance(spec, ClassifierSpec):
        return default_group("data/imagenet") | settings
    data = default_group("data/coco_imagenet") | settings
    data["fit"] = "letterbox"
    data["labels"] = None if has_tree else "none"
    data["box_format"] = "voc" if set(spec.nodes) == set(VOC_CLASSES) else None
    # The config file leaves these for Hydra to work out. Nothing is trained here, so any valid values will do.
    data["train_sizes"] = [spec.size]
    data["augmentation"] |= {"hue": 0, "saturation": 1, "exposure": 1}
    return data
