"""Building a detector or a classifier from its spec, and filling it from a checkpoint."""

import torch

from espalier.backbones.base import Backbone
from espalier.backbones.cpu_layers import use_cpu_layers
from espalier.backbones.factory import BackboneFactory
from espalier.backbones.initialising import without_random_weights
from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError
from yolo9000.models.anchor_free_head import AnchorFreeHead
from yolo9000.models.anchor_heads import AnchorHead, VotingHead
from yolo9000.models.classifier import Classifier, PoolingHead
from yolo9000.models.detector import Detector, MapLayout
from yolo9000.models.fine_neck import FineNeck
from yolo9000.models.neck import SimilarityNeck
from yolo9000.specs import ClassifierSpec, DetectorSpec

# The names under which checkpoints hold the two networks of a run, be they detectors or classifiers.
MODEL_KEY = "learner"  # it takes the gradient steps
EMA_MODEL_KEY = "detector"  # the exponential moving average of its weights, which is scored and shipped
EMA_PREFIX = f"{EMA_MODEL_KEY}."

NECK_WINOGRAD_TILE = 5  # of the tiles that are exact enough, the one with the least arithmetic
START_OBJECTNESS_BEHIND_NECK = 0.01


def build_network(spec: ClassifierSpec | DetectorSpec, backbone: Backbone) -> Classifier | Detector:
    """With random weights in all that follows the backbone."""
    match spec:
        case ClassifierSpec():
            head = PoolingHead(backbone.channels, spec.tree.build(), list(spec.nodes.values()))
            return Classifier(backbone, head)
        case DetectorSpec():
            return build_detector(spec, backbone)


def build_detector(spec: DetectorSpec, backbone: Backbone) -> Detector:
    if spec.neck is None:
        return Detector(backbone, None, _build_head(spec, backbone.channels, backbone.stride))
    layout = MapLayout.of(backbone, spec.neck.depths)
    neck: SimilarityNeck | FineNeck
    if spec.neck.fine_width is None:
        neck = SimilarityNeck(sum(layout.channels), spec.neck)
    else:
        neck = FineNeck(layout.channels, spec.neck, with_fine_map=spec.design == "anchor_free")
    head = _build_head(spec, neck.channels, layout.cell)
    use_cpu_layers(neck, NECK_WINOGRAD_TILE)
    if isinstance(head, AnchorHead):
        head.start_at_anchors(START_OBJECTNESS_BEHIND_NECK)
    return Detector(backbone, neck, head, layout)


def _build_head(spec: DetectorSpec, channels: int, cell: int) -> AnchorHead | AnchorFreeHead:
    anchors = torch.tensor(spec.anchors) / cell
    tree = spec.tree.build()
    labelled_nodes = list(spec.nodes.values())
    match spec.design:
        case "darknet":
            return AnchorHead(channels, anchors, tree, labelled_nodes)
        case "voting":
            return VotingHead(channels, anchors, tree, labelled_nodes, reach=spec.reach)
        case "anchor_free":
            if spec.neck is None or spec.neck.fine_width is None:
                raise UserError("model.anchors=null needs a neck with a fine_width, as experiment=yolo9000_fast has.")
            return AnchorFreeHead(channels, spec.neck.width, spec.neck.fine_width, tree, labelled_nodes)


def load_network(
    spec: ClassifierSpec | DetectorSpec, checkpoint: Checkpoint, build_backbone: BackboneFactory
) -> Classifier | Detector:
    """The checkpoint's EMA model, in evaluation mode and without gradients."""
    with without_random_weights():
        network = build_network(spec, build_backbone())
    network.requires_grad_(False)
    checkpoint.load_into(network, EMA_PREFIX)
    return network.eval()
