"""The one evaluator of detections. It applies the rules of COCO or of PASCAL VOC, as the data set asks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from espalier.metrics.coco import CocoScores, coco_scores
from espalier.metrics.errors import Errors, find_errors
from espalier.metrics.voc import Matches, PrecisionRecall, match
from espalier.records import Candidates, Protocol, Records


@dataclass(frozen=True)
class DetectionEvaluator:
    """Matches detections with objects once. The same detections can then be scored under several sets of scores.

    Args:
        ground_truth: The images and their objects.
        detections: Of the same images, in the same order.
        classes: The names that the detections' class indices refer to.
        protocol: Whose rules decide `map50`.
    """

    ground_truth: Records
    detections: Candidates
    classes: Sequence[str]
    protocol: Protocol

    @cached_property
    def matches(self) -> Matches:
        return match(self.ground_truth, self.detections, self.classes)

    def score(self, new_scores: np.ndarray | None = None) -> DetectionScores:
        """Under the detections' own scores, or under `new_scores` (M,), in which -inf drops a detection."""
        return DetectionScores(self, new_scores)


@dataclass(frozen=True)
class DetectionScores:
    """Each result is computed when it is first asked for. Classes without an object are left out of all."""

    evaluator: DetectionEvaluator
    new_scores: np.ndarray | None

    @cached_property
    def detections(self) -> Candidates:
        detections = self.evaluator.detections
        return detections if self.new_scores is None else detections.rescored(self.new_scores)

    @cached_property
    def coco(self) -> CocoScores:
        return coco_scores(self.evaluator.ground_truth, self.detections, self.evaluator.classes)

    @cached_property
    def errors(self) -> Errors:
        return find_errors(self.evaluator.ground_truth, self.detections, self.evaluator.classes)

    @cached_property
    def curves(self) -> dict[str, PrecisionRecall]:
        """The precision-recall curve of each class, by VOC's rules."""
        by_index = self.evaluator.matches.curves(self._scores)
        return {self.evaluator.classes[index]: curve for index, curve in by_index.items()}

    @cached_property
    def voc_ap50(self) -> dict[str, float]:
        return {name: curve.area() for name, curve in self.curves.items()}

    @property
    def ap50(self) -> dict[str, float]:
        """The average precision of each class at an IoU of 0.5, by the data set's own rules."""
        return self.coco.ap50 if self.evaluator.protocol == "coco" else self.voc_ap50

    def protocol_metrics(self) -> dict[str, float]:
        """The metrics that papers report for this data set. `map50` is always among them."""
        if self.evaluator.protocol == "coco":
            return {name: self.coco.metrics[name] for name in ("map50", "map")}
        metrics = {"map50": self._voc_map50}
        if self.evaluator.protocol == "voc2007":
            class_aps = [curve.eleven_points() for curve in self.curves.values()]
            metrics["map50_11pt"] = float(np.mean(class_aps))
        return metrics

    def all_metrics(self) -> dict[str, float]:
        """The protocol's metrics, all of COCO's, and `map50` by the other set of rules."""
        metrics = self.coco.metrics | {"map50_voc": self._voc_map50}
        if self.evaluator.protocol != "coco":
            metrics["map50_coco"] = self.coco.metrics["map50"]
        return metrics | self.protocol_metrics()

    @property
    def _scores(self) -> np.ndarray:
        return self.evaluator.detections.scores if self.new_scores is None else self.new_scores

    @property
    def _voc_map50(self) -> float:
        return float(np.mean(list(self.voc_ap50.values())))
