"""Choosing each rescorer's options by cross-validation, then fitting it on all held-out images."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from espalier.diagnosis.bootstrap import map_gains
from espalier.metrics.detection import DetectionEvaluator, DetectionScores
from espalier.metrics.voc import Matches
from espalier.records import Record, Records
from espalier.stages import shared_map
from rcnn_context.appearance.model import Appearance
from rcnn_context.fitted import FittedRescorers, Trial, best_trial, fit_rescorer, is_article_model, kind_of, on_top_of
from rcnn_context.fusion import Fusion
from rcnn_context.rescorer import DROPPED, Cued
from rcnn_context.rescoring_settings import Options, RescorerName, RescoringSettings
from rcnn_context.state import State
from rcnn_context.structured.model import LAYOUT_THRESHOLD

type Look = Callable[[DetectionEvaluator, np.ndarray], tuple[Appearance, Cued]]


class CrossValidation:
    """Scores held-out candidates with rescorers that were not fitted on them.

    Args:
        evaluator: Has the candidates of the held-out images, and their ground truth.
        cues: Of the candidates.
        look: Fits the appearance model, as `fit_appearance` does. Without it, `visual` cannot be fitted.
        fold_count: Into how many folds the images are dealt.
        seed: Decides the fold of each image.
    """

    def __init__(
        self, evaluator: DetectionEvaluator, cues: np.ndarray, look: Look | None, fold_count: int, seed: int
    ) -> None:
        candidates = evaluator.detections
        image_folds = np.random.default_rng(seed).permutation(len(evaluator.ground_truth)) % fold_count
        self.folds = image_folds[candidates.images]
        self.fold_count = fold_count
        self.truth_by_fold = _with_own_classes(evaluator.ground_truth, image_folds)
        self.plain = Cued(candidates, cues), evaluator
        self.kept_scores: dict[RescorerName, np.ndarray] = {}  # of the best trial. `stacked` needs those of `boosted`
        self.appearance: Appearance | None = None
        if look:
            self.appearance, seen = look(evaluator, cues)
            self.seen = seen, replace(evaluator, detections=seen.candidates)

    def inputs(self, name: RescorerName) -> tuple[Cued, DetectionEvaluator]:
        cued, evaluator = self.seen if name == "visual" else self.plain
        return on_top_of(self.kept_scores["boosted"], cued) if name == "stacked" else cued, evaluator

    def scores(self, name: RescorerName, options: Options) -> np.ndarray:
        """(M,) The new scores. Those of a fold come from a rescorer that was fitted on the other folds."""
        cued, evaluator = self.inputs(name)
        scores = np.empty(len(self.folds))
        for fold in np.unique(self.folds):
            is_in_fold = self.folds == fold
            model = fit_rescorer(name, options, cued.where(~is_in_fold), evaluator.matches.where(~is_in_fold))
            scores[is_in_fold] = model(*cued.where(is_in_fold))
        return scores

    def trials(self, name: RescorerName, combinations: Sequence[Options]) -> list[Trial]:
        """Try each combination, and keep the scores of the best. The ranks share the work."""
        matches = self.inputs(name)[1].matches
        matches_by_fold = self.fold_by_fold(name).matches
        title = f"Cross-validating {name}"
        all_scores = shared_map(lambda options: self.scores(name, options), combinations, title, key=f"{name}_trials")
        trials = []
        for options, scores in zip(combinations, all_scores, strict=True):
            # The article's model says itself which candidates are objects. The others only rank them.
            threshold = LAYOUT_THRESHOLD if is_article_model(options) else _best_f1_threshold(scores, matches)
            trials.append(Trial(name, options, matches.mean_area(scores), matches_by_fold.mean_area(scores), threshold))
        self.kept_scores[name] = all_scores[trials.index(best_trial(trials, name))]
        return trials

    def fold_by_fold(self, name: RescorerName) -> DetectionEvaluator:
        """An evaluator in which every fold has classes of its own.

        Each fold's model is calibrated a little differently. Ranked together, their scores would hide a small gain.
        """
        evaluator = self.inputs(name)[1]
        candidates = evaluator.detections._replace(classes=evaluator.detections.classes * self.fold_count + self.folds)
        classes = [f"{label} {fold}" for label in evaluator.classes for fold in range(self.fold_count)]
        return DetectionEvaluator(self.truth_by_fold, candidates, classes, "voc")

    def result(self, name: RescorerName) -> DetectionScores:
        """Of the rescorer's best trial."""
        return self.inputs(name)[1].score(self.kept_scores[name])


def _with_own_classes(records: Records, image_folds: np.ndarray) -> Records:
    def renamed(record: Record, fold: int) -> Record:
        return record._replace(boxes=tuple(box._replace(label=f"{box.label} {fold}") for box in record.boxes))

    return Records.pack(records.root, map(renamed, records, image_folds.tolist(), strict=True))


def fit_rescorers(
    validation: CrossValidation, names: Sequence[RescorerName], settings: RescoringSettings, fusion: Fusion | None
) -> FittedRescorers:
    """Try every combination in each rescorer's grid, and fit the best on all candidates."""

    def refit(trial: Trial) -> State:
        """As plain data, because a stopped run stores what `shared_map` has finished."""
        cued, evaluator = validation.inputs(trial.name)
        return fit_rescorer(trial.name, trial.options, cued, evaluator.matches).state_dict()

    trials = [trial for name in names for trial in validation.trials(name, settings.grid(name).combinations())]
    winners = [best_trial(trials, name) for name in names]
    states = shared_map(refit, winners, "Fitting the rescorers", key="rescorers")
    return FittedRescorers(
        best=_safest_best(validation, winners),
        best_without_images=_safest_best(validation, [trial for trial in winners if trial.name != "visual"]),
        trials=trials,
        thresholds={trial.name: trial.threshold for trial in winners},
        models={
            trial.name: kind_of(trial.name, trial.options).from_state_dict(state)
            for trial, state in zip(winners, states, strict=True)
        },
        fusion=fusion,
        appearance=validation.appearance,
    )


def _safest_best(validation: CrossValidation, winners: Sequence[Trial]) -> RescorerName:
    """The best rescorer whose gain over the input is more than one standard error. Else, the input."""
    ranked = [trial.name for trial in sorted(winners, key=lambda trial: -trial.fold_map50)]
    if "input" not in ranked:
        return ranked[0]

    def result(name: RescorerName) -> DetectionScores:
        return validation.fold_by_fold(name).score(validation.kept_scores[name])

    for name in ranked[: ranked.index("input")]:
        (gain,) = map_gains([result(name)], result("input"))
        if gain.value > gain.standard_error:
            return name
    return "input"


def _best_f1_threshold(scores: np.ndarray, matches: Matches) -> float:
    """The threshold above which the candidates have the highest F1, over all classes together."""
    kept_count = np.count_nonzero(scores > DROPPED)
    if kept_count == 0:
        return 0.0
    ranking = np.argsort(-scores, kind="stable")[:kept_count]
    true_positives = matches.where(ranking).hits().cumsum()
    detections = np.arange(1, kept_count + 1)
    f1 = 2 * true_positives / (detections + matches.object_counts.sum())
    lowest_score_to_keep = scores[ranking[f1.argmax()]]
    return float(np.nextafter(lowest_score_to_keep, -np.inf))
