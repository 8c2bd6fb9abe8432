"""One class's linear SVM, trained on hard negatives in bounded memory."""

import warnings

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from espalier.settings.validation import Fraction, Settings
from rcnn_context.detector.heads import UNTRAINED_SCORE
from rcnn_context.state import State

BIAS_SCALE = 10.0  # the bias is a weight on this constant, so that it is hardly regularised
HARD_SCORE = -1.0  # a negative that scores above this violates the margin
EASY_SCORE = -1.2  # a negative that scores below this after a fit is forgotten


class SvmSettings(Settings):
    c: PositiveFloat
    positive_weight: PositiveFloat
    negative_iou: Fraction
    max_negatives: PositiveInt


class ClassSvm:
    """Holds all of its class's positives, and only those negatives that are still near the margin.

    Args:
        positives: (N, D) the features of the class's objects.
        settings: Those under `model.svm`.
    """

    def __init__(self, positives: np.ndarray, settings: SvmSettings) -> None:
        self.positives = positives
        self.settings = settings
        self.negatives = positives[:0]
        self.unfitted_count = 0  # of the negatives that have come since the last fit
        self.weight = np.zeros(positives.shape[1], np.float32)
        self.bias = 0.0 if len(positives) else UNTRAINED_SCORE

    def add_negatives(self, negatives: np.ndarray, is_last: bool) -> None:
        """Take more features (N, D). The SVM is fitted again once a third of its negatives are new, and at the end."""
        self.negatives = np.concatenate([self.negatives, negatives])
        self.unfitted_count += len(negatives)
        is_due = is_last or self.unfitted_count >= len(self.negatives) / 3
        if is_due and self.unfitted_count > 0:
            self._fit()
            self._forget_easy_negatives()

    def state_dict(self) -> State:
        """What mining has changed. The positives are not part of it."""
        return {"negatives": self.negatives, "waiting": self.unfitted_count, "weight": self.weight, "bias": self.bias}

    def load_state_dict(self, state: State) -> None:
        self.negatives = state["negatives"]
        self.unfitted_count = state["waiting"]
        self.weight = state["weight"]
        self.bias = state["bias"]

    def _fit(self) -> None:
        features = np.concatenate([self.positives, self.negatives], dtype=np.float64)
        is_positive = np.arange(len(features)) < len(self.positives)
        model = LinearSVC(
            loss="hinge",
            C=self.settings.c,
            class_weight={True: self.settings.positive_weight, False: 1},
            intercept_scaling=BIAS_SCALE,
            tol=0.01,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(features, is_positive)
        self.weight = model.coef_[0].astype(np.float32)
        self.bias = float(model.intercept_[0])
        self.unfitted_count = 0

    def _forget_easy_negatives(self) -> None:
        scores = self.negatives.astype(np.float32) @ self.weight + self.bias
        hardest = np.argsort(-scores, kind="stable")[: self.settings.max_negatives]
        kept = hardest[scores[hardest] >= EASY_SCORE]
        self.negatives = self.negatives[kept]
