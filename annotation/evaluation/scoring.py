"""The test metrics of both protocols, for the full method and for its ablations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from annotation.completion import Choice
from annotation.evaluation.protocols import MIN_IMAGES_FOR_INTERVALS, ProtocolName, Trial
from annotation.evaluation.tuning import FULL_SYSTEM, metric_key
from espalier.metrics.tags import (
    NO_TAG,
    Overall,
    PerTag,
    bootstrap_weights,
    harmonic_mean,
    overall,
    per_image,
    per_tag,
    roc_auc,
)

LONGEST_CURVE = 20  # tags for each image


class SystemScores(NamedTuple):
    choice: Choice
    metrics: dict[str, float]
    draws: np.ndarray  # (draws,) the main metric under each of the bootstrap's weightings


@dataclass(frozen=True)
class Comparison:
    """All systems under one protocol. They share the bootstrap's weights, so their draws can be paired."""

    trial: Trial
    main_metric: str
    systems: dict[str, SystemScores]

    @property
    def image_count(self) -> int:
        """Of the images that have a tag to find."""
        return int(np.count_nonzero(self.trial.targets.any(1)))

    def gain(self, system: str, baseline: str) -> float:
        """In the main metric."""
        return self.systems[system].metrics[self.main_metric] - self.systems[baseline].metrics[self.main_metric]

    def gain_interval(self, system: str, baseline: str) -> tuple[float, float] | None:
        return self._interval(self.systems[system].draws - self.systems[baseline].draws)

    def metrics(self) -> dict[str, float]:
        """Those of all systems, by their keys in `metrics.json` without any prefix."""
        metrics: dict[str, float] = {}
        for system, scores in self.systems.items():
            metrics |= {metric_key(name, system): value for name, value in scores.metrics.items()}
        full = self.systems[FULL_SYSTEM]
        if interval := self._interval(full.draws):
            metrics[f"{self.main_metric}_low"], metrics[f"{self.main_metric}_high"] = interval
        metrics[f"{self.main_metric}_gain"] = self.gain(FULL_SYSTEM, "network")
        if interval := self.gain_interval(FULL_SYSTEM, "network"):
            metrics[f"{self.main_metric}_gain_low"], metrics[f"{self.main_metric}_gain_high"] = interval
        metrics["fusion"] = full.choice.fusion
        return metrics

    def _interval(self, draws: np.ndarray) -> tuple[float, float] | None:
        """The middle 95% of the draws, or None if there are too few images."""
        if self.image_count < MIN_IMAGES_FOR_INTERVALS:
            return None
        low, high = np.quantile(draws, [0.025, 0.975]).tolist()
        return low, high


class PredictScores(NamedTuple):
    """How good the tags are that `predict` adds by default."""

    threshold: float
    added_per_image: float
    overall: Overall
    per_tag: PerTag


def score_annotation(trial: Trial, choices: Mapping[str, Choice], seed: int) -> Comparison:
    weights = bootstrap_weights(len(trial.targets), seed)
    systems = {system: _annotation_scores(trial, choice, weights) for system, choice in choices.items()}
    return Comparison(trial, "f1", systems)


def _annotation_scores(trial: Trial, choice: Choice, weights: np.ndarray) -> SystemScores:
    targets = trial.targets
    scores = trial.completion.scores(choice)
    chosen = trial.completion.ranked(scores, choice, LONGEST_CURVE)[:, : trial.count]  # ties fall as in the curve
    likeliest = trial.completion.ranked(scores, choice.ranking_by_score(), trial.count)
    unknown_tag_count = targets.shape[1] - scores.shape[1]
    scores_of_all_tags = np.pad(scores, ((0, 0), (0, unknown_tag_count)))

    by_tag = per_tag(chosen, targets)
    by_image = per_image(chosen, targets)
    likeliest_by_image = per_image(likeliest, targets)
    metrics = {
        "precision": float(by_tag.precision.mean()),
        "recall": float(by_tag.recall.mean()),
        "f1": float(by_tag.f1()),
        "tags_recalled": float((by_tag.recall > 0).mean()),
        "picture_precision": float(by_image.precision),
        "picture_recall": float(by_image.recall),
        "picture_f1": float(harmonic_mean(by_image.precision, by_image.recall)),
        "likeliest_f1": float(per_tag(likeliest, targets).f1()),
        "likeliest_picture_f1": float(harmonic_mean(likeliest_by_image.precision, likeliest_by_image.recall)),
        "roc_auc": roc_auc(scores_of_all_tags, targets),
    }
    return SystemScores(choice, metrics, draws=per_tag(chosen, targets, weights).f1())


def precision_recall_curve(trial: Trial, choice: Choice) -> tuple[list[float], list[float]]:
    """The recalls and the precisions, as means over tags, when each image gets 1, 2, ... `LONGEST_CURVE` tags."""
    ranked = trial.completion.ranked(trial.completion.scores(choice), choice, LONGEST_CURVE)
    recalls = []
    precisions = []
    for count in range(1, ranked.shape[1] + 1):
        by_tag = per_tag(ranked[:, :count], trial.targets)
        recalls.append(float(by_tag.recall.mean()))
        precisions.append(float(by_tag.precision.mean()))
    return recalls, precisions


def score_completion(trial: Trial, choices: Mapping[str, Choice], seed: int) -> Comparison:
    """The trial must have a hidden tag."""
    weights = bootstrap_weights(len(trial.targets), seed)
    systems = {}
    for system, choice in choices.items():
        chosen = trial.chosen(choice)
        by_image = per_image(chosen, trial.targets)
        metrics = {
            "precision": float(by_image.precision),
            "recall": float(by_image.recall),
            "coverage": float(by_image.coverage),
        }
        systems[system] = SystemScores(choice, metrics, draws=per_image(chosen, trial.targets, weights).recall)
    return Comparison(trial, "recall", systems)


def score_predict(trial: Trial, choice: Choice, threshold: float) -> PredictScores:
    added = trial.added_by_default(choice, threshold).columns
    added_per_image = float((added != NO_TAG).sum(1).mean())
    return PredictScores(threshold, added_per_image, overall(added, trial.targets), per_tag(added, trial.targets))


def predict_metrics(scores: Mapping[ProtocolName, PredictScores]) -> dict[str, float]:
    """By their keys in `metrics.json` without the split. The completion protocol may be missing."""
    without_tags = scores["annotation"]
    metrics = {
        "predict_overall_precision": without_tags.overall.precision,
        "predict_overall_recall": without_tags.overall.recall,
        "predict_overall_f1": without_tags.overall.f1,
        "predict_precision": float(without_tags.per_tag.precision.mean()),
        "predict_recall": float(without_tags.per_tag.recall.mean()),
        "predict_f1": float(without_tags.per_tag.f1()),
    }
    if with_tags := scores.get("completion"):
        metrics["predict_completion_precision"] = with_tags.overall.precision
        metrics["predict_completion_recall"] = with_tags.overall.recall
        metrics["predict_completion_f1"] = with_tags.overall.f1
    return metrics
