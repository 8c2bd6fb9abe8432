"""One linear SVM a class, trained on hard negatives that are mined in bounded memory."""

import warnings
from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from espalier.settings.validation import Fraction, Settings
from rcnn_context.detector.detection import NO_EXAMPLES

FEATURE_NORM = 20.0
BIAS_SCALE = 10.0  # the bias is a weight on this constant, so that it is hardly regularised
HARD, EVICT = -1.0, -1.2


class SvmSettings(Settings):
    c: PositiveFloat
    positive_weight: PositiveFloat
    negative_iou: Fraction
    max_negatives: PositiveInt


class ClassSvm:
    """It holds its class's positives, and only those negatives that are still near the margin."""

    def __init__(self, positives: np.ndarray, settings: SvmSettings) -> None:
        self.positives, self.settings = positives, settings
        self.negatives, self.waiting = positives[:0], 0
        self.weight, self.bias = np.zeros(positives.shape[1], np.float32), 0.0 if len(positives) else NO_EXAMPLES

    def state(self) -> dict[str, Any]:
        """What mining has changed."""
        return {name: getattr(self, name) for name in ("negatives", "waiting", "weight", "bias")}

    def add(self, negatives: np.ndarray, is_last: bool) -> None:
        """Fits again once the new negatives are a fair share of all."""
        self.negatives, self.waiting = np.concatenate([self.negatives, negatives]), self.waiting + len(negatives)
        if self.waiting and (is_last or self.waiting >= len(self.negatives) / 3):
            self._fit()

    def _fit(self) -> None:
        settings, is_positive = self.settings, np.arange(-len(self.positives), len(self.negatives)) < 0
        machine = LinearSVC(
            loss="hinge",
            C=settings.c,
            class_weight={True: settings.positive_weight, False: 1},
            intercept_scaling=BIAS_SCALE,
            tol=0.01,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            machine.fit(np.concatenate([self.positives, self.negatives], dtype=np.float64), is_positive)
        self.weight, self.bias = machine.coef_[0].astype(np.float32), float(machine.intercept_[0])
        scores = self.negatives.astype(np.float32) @ self.weight + self.bias
        hardest = np.argsort(-scores, kind="stable")[: settings.max_negatives]
        self.negatives, self.waiting = self.negatives[hardest[scores[hardest] >= EVICT]], 0
