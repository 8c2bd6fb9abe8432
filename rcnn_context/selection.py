"""Choosing each rescorer's options by cross-validation, then fitting it on all held-out images."""

import numpy as np

from espalier.metrics.voc import Matches
from espalier.records import Candidates
from espalier.stages import shared_map
from rcnn_context.fitted import RESCORERS, FittedRescorers, Trial, best_trial
from rcnn_context.rescorer import DROPPED
from rcnn_context.rescoring_settings import Options, RescorerName, RescoringSettings
from rcnn_context.state import State
from rcnn_context.structured.model import LAYOUT_THRESHOLD


class CrossValidation:
    """Scores held-out candidates with rescorers that were not fitted on them.

    Args:
        candidates: Of the held-out images.
        matches: Of the candidates with the ground truth.
        fold_count: Into how many folds the images are dealt.
        seed: Decides the fold of each image.
    """

    def __init__(self, candidates: Candidates, matches: Matches, fold_count: int, seed: int) -> None:
        self.candidates = candidates
        self.matches = matches
        image_count = len(candidates.starts) - 1
        image_folds = np.random.default_rng(seed).permutation(image_count) % fold_count
        self.folds = image_folds[candidates.images]

    def scores(self, name: RescorerName, options: Options) -> np.ndarray:
        """(M,) The new scores. Those of a fold come from a rescorer that was fitted on the other folds."""
        scores = np.empty(len(self.folds))
        for fold in np.unique(self.folds):
            is_in_fold = self.folds == fold
            model = RESCORERS[name].fit(self.candidates.where(~is_in_fold), self.matches.where(~is_in_fold), **options)
            scores[is_in_fold] = model(self.candidates.where(is_in_fold))
        return scores

    def trial(self, name: RescorerName, options: Options) -> Trial:
        scores = self.scores(name, options)
        # The structured model says itself which candidates are objects. The others only rank them.
        threshold = LAYOUT_THRESHOLD if name == "structured" else _best_f1_threshold(scores, self.matches)
        return Trial(name, options, self.matches.mean_area(scores), threshold)


def fit_rescorers(candidates: Candidates, matches: Matches, settings: RescoringSettings, seed: int) -> FittedRescorers:
    """Try every combination in each rescorer's grid, and fit the best on all candidates. The ranks share the work."""
    cross_validation = CrossValidation(candidates, matches, settings.folds, seed)

    # Both give plain data, because a stopped run stores what `shared_map` has finished.
    def run_trial(combination: tuple[RescorerName, Options]) -> State:
        return cross_validation.trial(*combination).state_dict()

    def refit(trial: Trial) -> State:
        return RESCORERS[trial.name].fit(candidates, matches, **trial.options).state_dict()

    combinations = [(name, options) for name, grid in settings.grids().items() for options in grid.combinations()]
    trial_states = shared_map(run_trial, combinations, "Cross-validating the rescorers", key="trials")
    trials = [Trial.from_state_dict(state) for state in trial_states]

    winners = [best_trial(trials, name) for name in RESCORERS]
    model_states = shared_map(refit, winners, "Fitting the rescorers", key="rescorers")
    return FittedRescorers(
        best=max(winners, key=lambda trial: trial.map50).name,
        trials=trials,
        thresholds={trial.name: trial.threshold for trial in winners},
        models={
            trial.name: RESCORERS[trial.name].from_state_dict(state)
            for trial, state in zip(winners, model_states, strict=True)
        },
    )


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
