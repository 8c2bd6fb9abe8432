"""What the detector says of each validation or test image."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torchvision.ops import batched_nms

from espalier.loading.batches import EvalBatch
from espalier.records import Detections
from espalier.settings.validation import Fraction, Settings
from yolo9000.decoding import ClassScorer, Passing, descend, find_candidates
from yolo9000.models.head import WordTreeHead

BEFORE_NMS = 10  # times `max_detections`: the most pairs of box and class that enter NMS


class EvaluationSettings(Settings):
    threshold: Fraction
    nms_iou: Fraction
    max_detections: PositiveInt


class Classification(NamedTuple):
    top5: Detections  # classes by their best box's score, each with the whole image for a box
    path: np.ndarray  # the most object-like box's way down to a leaf, padded with -1
    probabilities: np.ndarray


class Outcome(NamedTuple):
    detections: Detections
    classification: Classification | None  # for label-only images


class Examiner:
    """Scores each box as objectness x P(class), for the classes of the set that the image comes from."""

    def __init__(self, head: WordTreeHead, nodes: Mapping[str, Sequence[int]], settings: EvaluationSettings) -> None:
        self.head, self.settings = head, settings
        self.scorers = {source: ClassScorer(head, wanted) for source, wanted in nodes.items() if wanted}

    def __call__(self, features: Tensor, batch: EvalBatch) -> list[Outcome]:
        images = find_candidates(self.head, features, self.settings.threshold, keep_best=True).by_image(len(features))
        if batch.source == "labels":
            best = [candidates.take(candidates.objectness.argmax()[None]) for candidates in images]
            descents = descend(self.head, Passing(*map(torch.cat, zip(*best, strict=True))), threshold=-1)
            paths, probabilities = (table.cpu().numpy() for table in descents)

        outcomes = []
        for position, candidates in enumerate(images):
            scores = self.scorers[batch.source](candidates) * self.head.confidence(candidates.objectness)[:, None]
            corners, kept_scores, classes = (column.cpu().numpy() for column in self._suppress(candidates, scores))
            boxes = batch.transforms[position].to_image(corners, batch.sizes[position])
            classification = None
            if batch.source == "labels":
                likeliest = scores.amax(0).topk(min(5, scores.shape[1]))
                whole = np.tile([0.0, 0.0, *batch.sizes[position]], (len(likeliest.indices), 1))
                top5 = Detections(whole, likeliest.values.cpu().numpy(), likeliest.indices.cpu().numpy())
                classification = Classification(top5, paths[position], probabilities[position])
            outcomes.append(Outcome(Detections(boxes, kept_scores, classes), classification))
        return outcomes

    def _suppress(self, candidates: Passing, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """NMS within each class."""
        settings = self.settings
        best, places = scores.flatten().topk(min(scores.numel(), BEFORE_NMS * settings.max_detections))
        best, places = best[best > settings.threshold], places[best > settings.threshold]
        corners, classes = candidates.corners[places // scores.shape[1]].clamp(0, 1), places % scores.shape[1]
        kept = batched_nms(corners, best, classes, settings.nms_iou)[: settings.max_detections]
        return corners[kept], best[kept], classes[kept]
