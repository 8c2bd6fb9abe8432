"""From an image's proposals to its candidates, which the rescorers choose from."""

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from espalier.records import Candidates, Detections
from espalier.settings.validation import Fraction, Settings
from rcnn_context.detector.box_regression import apply_deltas
from rcnn_context.detector.heads import UNTRAINED_SCORE, LinearHeads
from rcnn_context.detector.inputs import DetectorInput
from rcnn_context.detector.network import RegionNetwork
from rcnn_context.suppression import survives_nms

PRE_NMS_FACTOR = 10  # so many times more pairs of box and class enter NMS than may be kept


class CandidateSettings(Settings):
    nms_iou: Fraction
    most: PositiveInt
    softmax_weight: NonNegativeFloat


def detect(network: RegionNetwork, heads: LinearHeads, image: DetectorInput, settings: CandidateSettings) -> Detections:
    """The best pairs of box and class, after a loose NMS that leaves the real choice to a rescorer.

    Returns:
        At most `settings.most` detections, the best first. Boxes are in pixels, and scores are margins.
    """
    features = network.features(image.source, image.as_fractions(image.proposals))
    all_scores = heads.scores(features)
    if settings.softmax_weight:  # the SVMs have not learnt from near misses, so they cannot tell how well a box fits
        all_scores += settings.softmax_weight * network.class_log_odds(features)
    class_count = all_scores.shape[1]
    scores, positions = all_scores.flatten().topk(min(all_scores.numel(), PRE_NMS_FACTOR * settings.most))
    regions = positions // class_count
    classes = positions % class_count

    deltas = heads.box_deltas(features)[regions, classes]
    boxes = apply_deltas(image.proposals[regions.cpu().numpy()], deltas.cpu().numpy())
    width, height = image.size
    boxes = boxes.clip(0, (width, height, width, height))

    candidates = Candidates.join([Detections(boxes, scores.cpu().numpy(), classes.cpu().numpy())])
    has_area = (candidates.boxes[:, 2:] > candidates.boxes[:, :2]).all(1)
    candidates = candidates.where(has_area & (candidates.scores > UNTRAINED_SCORE))

    is_kept = survives_nms(candidates, settings.nms_iou)
    is_kept &= np.cumsum(is_kept) <= settings.most
    return candidates.where(is_kept).of(0)
