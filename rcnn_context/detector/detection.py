"""From proposals to candidates, by the SVMs and the box regressors."""

from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from espalier.records import Candidates, Detections
from espalier.settings.validation import Fraction, Settings
from rcnn_context.detector.box_regression import shifted
from rcnn_context.detector.inputs import View
from rcnn_context.detector.network import RegionNetwork
from rcnn_context.suppression import survivors

BEFORE_NMS = 10  # times `most`: the pairs of box and class that enter NMS
NO_EXAMPLES = -10.0  # the score of a class that had nothing to learn from


class CandidateSettings(Settings):
    nms_iou: Fraction
    most: PositiveInt


class LinearHeads(NamedTuple):
    svm_weight: Tensor  # (classes, fc7)
    svm_bias: Tensor  # (classes,)
    box_weight: Tensor  # (classes or 1, 4, features)
    box_bias: Tensor  # (classes or 1, 4)
    box_layer: str

    @classmethod
    def from_state_dict(cls, plain: dict[str, Any], device: torch.device) -> LinearHeads:
        return cls(**plain)._replace(**{name: plain[name].to(device) for name in plain if name != "box_layer"})


def detect(network: RegionNetwork, heads: LinearHeads, view: View, settings: CandidateSettings) -> Detections:
    """The best pairs of box and class, after a loose NMS that leaves the real choice to a rescorer."""
    features = network.features(view.source, view.fractions(view.proposals))
    table = torch.addmm(heads.svm_bias, features["fc7"], heads.svm_weight.T)
    scores, places = table.flatten().topk(min(table.numel(), BEFORE_NMS * settings.most))
    regions, classes = places // table.shape[1], places % table.shape[1]
    every_shift = (features[heads.box_layer] @ heads.box_weight.flatten(0, 1).T).unflatten(1, (-1, 4)) + heads.box_bias
    shifts = every_shift[regions, classes % len(heads.box_bias)]

    boxes = shifted(view.proposals[regions.cpu().numpy()], shifts.cpu().numpy()).clip(0, view.size * 2)
    found = Candidates.join([Detections(boxes, scores.cpu().numpy(), classes.cpu().numpy())])
    found = found.where((found.scores > NO_EXAMPLES) & (found.boxes[:, 2:] > found.boxes[:, :2]).all(1))
    kept = survivors(found, settings.nms_iou)
    return found.where(kept & (np.cumsum(kept) <= settings.most)).of(0)
