"""Whole models in darknet's files, to and from checkpoints."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from espalier.backbones.factory import BackboneFactory
from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError
from espalier.inference.exporter import Exporter
from espalier.io.files import read_lines, read_text, write_text
from espalier.settings.defaults import default_group
from yolo9000.darknet.cfg_files import Layer, Section, cfg_text, parse_cfg
from yolo9000.darknet.darknet19 import DarknetBackbone
from yolo9000.darknet.weights_files import load_convolutions, write_weights
from yolo9000.hierarchy.synsets import COCO_SYNSETS, VOC_CLASSES
from yolo9000.hierarchy.tree_files import read_coco_map, read_tree, write_tree
from yolo9000.models.detector import WEIGHTS_PREFIX, Detector
from yolo9000.wordtree import MAX_NODES, WordTree


def read_darknet(path: Path, cfg: str | None, names: str | None) -> Checkpoint:
    """By default the `.cfg` and the `.names` lie beside the weights, under the same name."""
    cfg_path = Path(str(cfg)).expanduser() if cfg else path.with_suffix(".cfg")
    if not cfg_path.is_file():
        raise UserError(f"{path} needs its .cfg, but there is no {cfg_path}. Put it there, or add cfg=FILE to predict.")
    backbone = default_group("backbone/darknet") | {
        "cfg": str(cfg_path),
        "text": read_text(cfg_path),
        "epsilon": "outside",
    }
    net, _, last, output = parse_cfg(backbone["text"], str(cfg_path))
    if not (last and output):
        raise UserError(f"{cfg_path} does not end in [region] or [softmax]. Darknet-19, YOLOv2 and YOLO9000 do.")
    anchors, class_count = _anchors_and_classes(last, output)
    tree, nodes = _labels(
        output,
        class_count,
        cfg_path,
        Path(str(names)).expanduser() if names else path.with_suffix(".names"),
        bool(names),
    )
    canvas = [net.count("width"), net.count("height")]
    spec: dict[str, Any] = {
        "tree": tree.state_dict(),
        "nodes": nodes,
        "anchors": anchors,
        "neck": None,
        "reach": 1,
        "category_ids": {},
    }
    spec |= {"size": max(canvas), "canvas": canvas, "fit": "darknet" if anchors else "crop"}
    boxed = [name for name in COCO_SYNSETS if name in nodes] if "tree" in output.options else list(nodes)
    spec["box_classes"] = boxed if anchors else []

    detector = Detector.from_spec(spec, BackboneFactory(backbone)).requires_grad_(False)
    head, stride = detector.head, detector.backbone.stride
    if any(side % stride or side > 4096 for side in canvas):
        raise net.refuse(f"needs a width and a height that divide by {stride}, up to 4,096")
    head.anchors *= stride if anchors else 1  # darknet counts them in cells
    spec["anchors"] = (torch.tensor(anchors) * stride).tolist()
    bias = torch.empty(len(head.anchors), 5 * bool(anchors) + len(tree))
    weight = torch.empty(*bias.shape, head.class_weight.shape[-1])
    load_convolutions(detector.backbone.convolutions(), path, [bias, weight])
    head.class_bias.copy_(bias[:, -len(tree) :])
    head.class_weight.copy_(weight[:, -len(tree) :])
    if anchors:
        head.box_bias.copy_(bias[:, :5])
        head.box_weight.copy_(weight[:, :5])

    data = default_group("data/coco_imagenet" if anchors else "data/imagenet")
    data |= {"root": os.environ.get("ESPALIER_DATA", "."), "size": max(canvas)}
    if anchors:
        data |= {"fit": "letterbox", "labels": None if "tree" in output.options else "none"}
        data["train_sizes"] = [max(canvas)]  # the config leaves these to Hydra, but nothing is trained here
        data["augmentation"] |= {"hue": 0, "saturation": 1, "exposure": 1}
        data["box_format"] = "voc" if set(nodes) == set(VOC_CLASSES) else None
    model = default_group("model/yolo9000" if anchors else "model/darknet19")
    config = {"experiment": path.stem, "recipe": "full", "seed": 0, "data": data, "model": model, "backbone": backbone}
    return Checkpoint(config, spec, detector.state_dict(prefix=WEIGHTS_PREFIX), 0, {})


def _anchors_and_classes(last: Section, output: Section) -> tuple[list[list[float]], int]:
    filters = last.count("filters")
    if output.kind == "softmax":
        output.require(groups=("1", "1"), temperature=("1", "1"))
        return [], filters
    output.require(coords=("4", "4"), background=("0", "0"))
    if "tree" not in output.options:
        output.require(softmax=("0", "1"))
    sides, count, classes = output.numbers("anchors"), output.count("num", "1"), output.count("classes", "20")
    if len(sides) != 2 * count or not all(0 < side < 4096 for side in sides):
        raise output.refuse(f"needs a width and a height for each of its {count} anchors")
    if filters != count * (5 + classes):
        raise last.refuse(
            f"has {filters} filters, but {count} anchors and {classes} classes need {count * (5 + classes)}"
        )
    return [sides[at : at + 2] for at in range(0, len(sides), 2)], classes


def _labels(
    output: Section, count: int, cfg: Path, names_file: Path, is_named: bool
) -> tuple[WordTree, dict[str, int]]:
    """Without a file of names, 80 classes are COCO's, 20 are VOC's, and others get numbers."""
    if count > MAX_NODES:
        raise output.refuse(f"has more than {MAX_NODES:,} classes")
    names = [line for _, line in read_lines(names_file)] if is_named or names_file.is_file() else None
    # Darknet's own list for its classifiers runs on to 21,842.
    if names and (len(names) < count or (len(names) > count and output.kind == "region")):
        raise UserError(f"{names_file} has {len(names):,} names, but {cfg} has {count:,} classes.")
    if "tree" not in output.options:
        usual = {80: list(COCO_SYNSETS), 20: list(VOC_CLASSES)}.get(count, list(map(str, range(count))))
        names = names[:count] if names else usual
        ids = names if len(set(names)) == count else list(map(str, range(count)))
        return WordTree(ids, [-1] * count, names), {name: node for node, name in enumerate(ids)}

    named = Path(output.options["tree"])  # relative to where darknet was run: usually above cfg/
    places = [cfg.parent / named, cfg.absolute().parent.parent / named, cfg.parent / named.name, named]
    if (file := next(filter(Path.is_file, places), None)) is None:
        raise output.refuse(f"has tree={named}. Put that file beside the .cfg")
    tree = read_tree(file)
    if len(tree) != count:
        raise output.refuse(f"has {count:,} classes, but {file} has {len(tree):,} nodes")
    names, by_synset = names[:count] if names else tree.names, tree.index | read_coco_map(file, tree)
    coco = {name: by_synset[synset] for name, synset in COCO_SYNSETS.items() if synset in by_synset}
    for name, node in coco.items():  # as in training: users know it as "tv", not as "display"
        names[node] = name
    return WordTree(tree.ids, tree.parents.tolist(), names), tree.index | coco


@dataclass(frozen=True)
class DarknetExporter(Exporter):
    checkpoint: Checkpoint
    build_backbone: BackboneFactory

    outputs = ("model.weights", "model.cfg", "model.names", "model.tree")
    takes_options = False

    def write(self, folder: Path, check_images: str | None) -> list[Path]:
        return write_darknet(self.checkpoint, self.build_backbone, folder)


def write_darknet(checkpoint: Checkpoint, build_backbone: BackboneFactory, folder: Path) -> list[Path]:
    """`model.weights`, with its `.cfg`, `.names` and any `.tree`."""
    detector, spec = Detector.from_checkpoint(checkpoint, build_backbone), checkpoint.spec
    if not isinstance(detector.backbone, DarknetBackbone) or spec["neck"] or spec["reach"] != 1:
        raise UserError(
            "Darknet can run only the paper's networks: a Darknet backbone, no neck, one positive an object."
        )

    head, path, order = detector.head, folder / "model.weights", detector.head.tree.darknet_order()
    bias, weight = head.class_bias[:, order], head.class_weight[:, order]
    tree: dict[str, Any] = {"tree": "model.tree"} if head.softmax.depth > 1 else {}
    ending: list[Layer] = [("avgpool", {}), ("softmax", tree)]
    if not detector.is_classifier:
        bias, weight = torch.cat([head.box_bias, bias], dim=1), torch.cat([head.box_weight, weight], dim=1)
        anchors = ", ".join(f"{width:.9g},{height:.9g}" for width, height in head.anchors.tolist())
        region = {"anchors": anchors, "classes": len(order), "coords": 4, "num": len(head.anchors), "softmax": 1}
        ending = [("region", region | tree)]
    width, height = spec.get("canvas", [spec["size"]] * 2)
    layers: list[Layer] = [
        ("net", {"batch": 1, "subdivisions": 1, "width": width, "height": height, "channels": 3}),
        *detector.backbone.layers(),
        ("convolutional", {"filters": bias.numel(), "size": 1, "stride": 1, "pad": 1, "activation": "linear"}),
        *ending,
    ]
    write_text(path.with_suffix(".cfg"), cfg_text(layers))
    if tree:
        write_tree(path.with_suffix(".tree"), head.tree)
    else:
        write_text(path.with_suffix(".names"), "".join(f"{name}\n" for name in head.tree.names))
    write_weights(path, detector.backbone.convolutions(), [bias, weight])
    return [path.with_suffix(suffix) for suffix in (".weights", ".cfg", ".names", *[".tree"] * bool(tree))]
