"""Building a detector or a classifier from its spec, and filling it from a checkpoint."""

import torch

from espalier.backbones.base import Backbone
from espalier.backbones.cpu_layers import use_cpu_layers
from espalier.backbones.factory import BackboneFactory
from espalier.backbones.initialising import without_random_weights
from espalier.checkpoints.checkpoint import Checkpoint
from yolo9000.models.anchor_heads import AnchorHead, VotingHead
from yolo9000.models.classifier import Classifier, PoolingHead
from yolo9000.models.detector import Detector
from yolo9000.models.neck import SimilarityNeck
from yolo9000.specs import ClassifierSpec, DetectorSpec

# The names under which checkpoints hold the two networks of a run, be they detectors or classifiers.
MODEL_KEY = "learner"  # it takes the gradient steps
EMA_MODEL_KEY = "detector"  # the exponential moving average of its weights, which is scored and shipped
EMA_PREFIX = f"{EMA_MODEL_KEY}."

NECK_WINOGRAD_TILE = 5  # the default grid of 25 x 25 cells then needs no padding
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
    neck = SimilarityNeck(backbone.channels, spec.neck)
    head = _build_head(spec, neck.channels, backbone.stride)
    use_cpu_layers(neck, NECK_WINOGRAD_TILE)
    head.start_at_anchors(START_OBJECTNESS_BEHIND_NECK)
    return Detector(backbone, neck, head)


def _build_head(spec: DetectorSpec, channels: int, stride: int) -> AnchorHead:
    anchors = torch.tensor(spec.anchors) / stride
    tree = spec.tree.build()
    labelled_nodes = list(spec.nodes.values())
    match spec.design:
        case "darknet":
            return AnchorHead(channels, anchors, tree, labelled_nodes)
        case "voting":
            return VotingHead(channels, anchors, tree, labelled_nodes, reach=spec.reach)


def load_network(
    spec: ClassifierSpec | DetectorSpec, checkpoint: Checkpoint, build_backbone: BackboneFactory
) -> Classifier | Detector:
    """The checkpoint's EMA model, in evaluation mode and without gradients."""
    with without_random_weights():
        network = build_network(spec, build_backbone())
    network.requires_grad_(False)
    checkpoint.load_into(network, EMA_PREFIX)
    return network.eval()
