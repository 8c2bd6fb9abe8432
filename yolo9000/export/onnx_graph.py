"""The detector as one graph: network, box decoding, NMS and tree descent."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import nms

from espalier.errors import UserError
from espalier.inference.onnx_export import Graph
from yolo9000.decoding import voted
from yolo9000.export.onnx_check import label_differences, object_differences
from yolo9000.models.detector import Detector
from yolo9000.predictors import ClassifierPredictor, Yolo9000Predictor

OUTPUTS = ["boxes", "objectness", "node", "probability", "kept"]
FARTHEST_CORNER = 5  # in sides of the input. Boxes are cut there, so that each class can have a place of its own


class Decoder(nn.Module):
    """One box an object. It scores all nodes and masks, where `decoding` gathers only the rows that it needs.

    The most object-like box always has a row, kept or not, so that no tensor is empty.
    """

    def __init__(self, detector: Detector, threshold: float, tree_threshold: float, nms_iou: float, depth: int) -> None:
        super().__init__()
        self.detector = detector
        self.threshold = threshold
        self.tree_threshold = tree_threshold
        self.nms_iou = nms_iou
        self.depth = depth

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        head = self.detector.head
        cells, corners, objectness = _all_boxes(self.detector, image)
        corners = corners.clamp(0, 1)
        confidence = head.confidence(objectness)
        places = _above_or_best(confidence, self.threshold)
        places = places[nms(corners[places], objectness[places], self.nms_iou)]
        torch._check(places.shape[0] > 0)

        anchor_count = len(head.anchors)
        by_anchor = cells[places // anchor_count] @ head.class_weight.mT + head.class_bias[:, None]
        node, probability = self._descend(by_anchor[places % anchor_count, torch.arange(places.shape[0])])
        kept = confidence[places] * probability >= self.threshold
        return corners[places], objectness[places], node, probability, kept

    def _descend(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        softmax = self.detector.head.softmax
        probability, node = logits.masked_fill(softmax.group_of != 0, -1e30).softmax(1).max(1)
        for _ in range(self.depth - 1):
            groups = softmax.child_group[node]
            conditional, child = logits.masked_fill(softmax.group_of != groups[:, None], -1e30).softmax(1).max(1)
            goes_on = (softmax.sizes[groups] > 0) & (probability * conditional > self.tree_threshold)
            node, probability = child.where(goes_on, node), (probability * conditional).where(goes_on, probability)
        return node, probability


class FlatDecoder(nn.Module):
    """Without a tree: each of `nodes` whose score passes, with NMS within each. The best score always has a row."""

    def __init__(self, detector: Detector, nodes: Tensor, threshold: float, nms_iou: float) -> None:
        super().__init__()
        self.detector = detector
        self.nodes = nodes
        self.threshold = threshold
        self.nms_iou = nms_iou

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        head = self.detector.head
        cells, corners, objectness = _all_boxes(self.detector, image)
        logits = nn.functional.linear(cells, head.class_weight.flatten(0, 1), head.class_bias.flatten())
        probabilities = logits.reshape(len(objectness), -1).softmax(1)[:, self.nodes]
        scores = (probabilities * head.confidence(objectness)[:, None]).flatten()

        class_count = len(self.nodes)
        pairs = _above_or_best(scores, self.threshold)
        shifts = 2 * FARTHEST_CORNER * (pairs % class_count)[:, None]
        apart = corners[pairs // class_count].clamp(-FARTHEST_CORNER, FARTHEST_CORNER) + shifts
        pairs = pairs[nms(apart, scores[pairs], self.nms_iou)]
        places = pairs // class_count
        node = self.nodes[pairs % class_count]
        kept = scores[pairs] >= self.threshold
        return corners[places].clamp(0, 1), objectness[places], node, probabilities.flatten()[pairs], kept


def _all_boxes(detector: Detector, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The features of each cell (cells, D), and each box's corners (boxes, 4) and objectness (boxes,)."""
    features = detector(image)
    boxes = detector.head.boxes(features)
    corners = boxes.corners if detector.head.reach == 1 else voted(boxes)
    return features.flatten(0, 2), corners[0], boxes.objectness[0]


def _above_or_best(values: Tensor, threshold: float) -> Tensor:
    is_best = torch.arange(len(values)) == values.argmax()
    return ((values > threshold) | is_best).nonzero()[:, 0]


def detector_graph(predictor: Yolo9000Predictor) -> Graph:
    detector, settings, namer = predictor.detector, predictor.settings, predictor.namer
    if settings.classes or (namer.by_class and not namer.is_flat):
        raise UserError("The ONNX graph names all classes, and descends a tree. Leave out classes and nms=classes.")
    decoder: nn.Module
    if namer.by_class and namer.scorer:
        decoder = FlatDecoder(detector, namer.scorer.nodes[namer.scorer.places], namer.threshold, settings.nms_iou)
    else:
        floor = -1 if settings.leaves or settings.depth else settings.tree_threshold
        tree_depth = detector.head.softmax.depth
        depth = min(settings.depth or tree_depth, tree_depth)
        decoder = Decoder(detector, namer.threshold, floor, settings.nms_iou, depth)

    facts = {"objectness_power": 1 if detector.head.reach == 1 else 0.5, "threshold": namer.threshold}
    facts |= _facts(predictor)
    return Graph(decoder, facts, partial(object_differences, predictor, facts), {})


def classifier_graph(predictor: ClassifierPredictor) -> Graph:
    """A classifier's one box is the whole image."""
    depth = predictor.detector.head.softmax.depth
    decoder = Decoder(predictor.detector, 0, predictor.settings.tree_threshold, 1, depth)
    unused_options = {"count": "the graph gives one label"}
    return Graph(decoder, _facts(predictor), partial(label_differences, predictor), unused_options)


def _facts(predictor: Yolo9000Predictor | ClassifierPredictor) -> dict[str, Any]:
    if predictor.fit == "darknet":
        width, height = predictor.canvas
        facts = {"inputs": {"image": [1, height, width, 3]}, "fit": "letterbox", "as_darknet": True}
    else:
        facts = {"inputs": {"image": [1, predictor.side, predictor.side, 3]}, "fit": predictor.fit}
    tree = predictor.detector.head.tree
    labels = {"labels": tree.names, "ids": tree.ids, "parents": tree.parents.tolist()}
    return facts | {"shrink_to": predictor.size, "outputs": OUTPUTS} | labels
