"""The detector as one graph of fixed shapes: network, box decoding, tree descent and NMS."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import nms

from espalier.errors import UserError
from espalier.onnx_export import Graph
from espalier.pictures import Picture
from yolo9000.decoding import voted
from yolo9000.detector import Detector

CANDIDATES = 200  # the boxes of highest objectness


class Decoder(nn.Module):
    """It scores all nodes for each candidate, and masks, where `decoding` gathers only the rows that it needs."""

    def __init__(self, detector: Detector, threshold: float, tree_threshold: float, nms_iou: float, depth: int) -> None:
        super().__init__()
        self.detector, self.depth = detector, depth
        self.threshold, self.tree_threshold, self.nms_iou = threshold, tree_threshold, nms_iou

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        head, features = self.detector.head, self.detector(image)
        boxes, anchor_count = head.boxes(features), len(head.anchors)
        objectness, places = boxes.objectness[0].topk(min(CANDIDATES, boxes.objectness.shape[1]))
        corners = boxes.corners if head.reach == 1 else voted(boxes)
        corners, cells = corners[0, places].clamp(0, 1), features.flatten(0, 2)[places // anchor_count]
        by_anchor = cells @ head.class_weight.mT + head.class_bias[:, None]
        node, probability = self._descend(by_anchor[places % anchor_count, torch.arange(len(places))])
        survives = (torch.arange(len(places))[:, None] == nms(corners, objectness, self.nms_iou)).any(1)
        return corners, objectness, node, probability, survives & (objectness > self.threshold)

    def _descend(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        softmax = self.detector.head.softmax
        probability, node = logits.masked_fill(softmax.group_of != 0, -1e30).softmax(1).max(1)
        for _ in range(self.depth - 1):
            groups = softmax.child_group[node]
            conditional, child = logits.masked_fill(softmax.group_of != groups[:, None], -1e30).softmax(1).max(1)
            goes_on = (softmax.sizes[groups] > 0) & (probability * conditional > self.tree_threshold)
            node, probability = child.where(goes_on, node), (probability * conditional).where(goes_on, probability)
        return node, probability


def detector_graph(predictor: Any) -> Graph:
    detector, tree = predictor.detector, predictor.detector.head.tree
    options = {"threshold": 0, "nms_iou": 1, "leaves": False, "depth": None} | predictor.settings.model_dump()
    if options.get("classes") or options.get("nms") == "classes":
        raise UserError("The ONNX graph gives one box an object, and descends the tree. Leave out classes and nms.")
    floor = -1 if options["leaves"] or options["depth"] else options["tree_threshold"]
    depth = min(options["depth"] or len(tree), detector.head.softmax.depth)

    def inputs(picture: Picture) -> dict[str, np.ndarray]:
        return {"image": predictor.paint([picture])[0].float().round().byte().numpy()}

    fit = "letterbox" if predictor.fit == "darknet" else predictor.fit
    return Graph(
        Decoder(detector, options["threshold"], floor, options["nms_iou"], depth),
        inputs,
        ("boxes", "objectness", "node", "probability", "kept"),
        {"fit": fit, "labels": tree.names, "ids": tree.ids, "parents": tree.parents.tolist()},
    )
