"""Choosing each rescorer's settings by cross-validation, then fitting it on all held-out images."""

import itertools
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from espalier.metrics.voc import Matches
from espalier.records import Candidates
from espalier.settings.validation import Fraction, Settings
from espalier.stages import shared_map
from rcnn_context.boosted import BoostedModel
from rcnn_context.rescorer import Rescorer
from rcnn_context.structured.model import ON_ABOVE, StructuredModel
from rcnn_context.suppression import Nms, SoftNms

# From simple to complex: of equals, the earlier is used.
RESCORERS: dict[str, Any] = {"nms": Nms, "soft_nms": SoftNms, "structured": StructuredModel, "boosted": BoostedModel}
Name = Literal["nms", "soft_nms", "structured", "boosted"]
_SOME = Field(min_length=1)


class NmsGrid(Settings):
    nms_iou: Annotated[list[Fraction], _SOME]


class SoftNmsGrid(Settings):
    sigma: Annotated[list[PositiveFloat], _SOME]


class StructuredGrid(NmsGrid):
    c: Annotated[list[PositiveFloat], _SOME]


class BoostedGrid(NmsGrid):
    trees: Annotated[list[PositiveInt], _SOME]
    depth: Annotated[list[Annotated[int, Field(ge=1, le=10)]], _SOME]


class RescoringSettings(Settings):
    use: Name | Literal["best"]
    folds: Annotated[int, Field(ge=2)]
    nms: NmsGrid
    soft_nms: SoftNmsGrid
    structured: StructuredGrid
    boosted: BoostedGrid

    def trials(self) -> list[tuple[str, dict[str, Any]]]:
        grids = {name: getattr(self, name).model_dump() for name in RESCORERS}
        return [
            (name, dict(zip(grid, values, strict=True)))
            for name, grid in grids.items()
            for values in itertools.product(*grid.values())
        ]


def fit_rescorers(found: Candidates, matches: Matches, settings: RescoringSettings, seed: int) -> dict[str, Any]:
    """Plain data: every trial's mean AP, the best of each kind as `models`, and which kind is `best`.

    `cuts` has, for each kind, the score above which a candidate is shown as an object.
    """
    folds = _folds(found, settings.folds, seed)

    def cross_validate(trial: tuple[str, dict[str, Any]]) -> dict[str, Any]:
        name, options = trial
        scores = _out_of_fold_scores(name, options, found, matches, folds)
        # The structured model says itself which candidates are on. The others only rank them.
        cut = ON_ABOVE if name == "structured" else _best_cut(scores, matches)
        return {"name": name, "options": options, "map50": matches.mean_area(scores), "cut": cut}

    def refit(trial: dict[str, Any]) -> dict[str, Any]:
        return RESCORERS[trial["name"]].fit(found, matches, **trial["options"]).state_dict()

    trials = shared_map(cross_validate, settings.trials(), "Cross-validating the rescorers", key="trials")
    winners = [best_trial(trials, name) for name in RESCORERS]
    return {
        "best": _best(winners)["name"],
        "trials": trials,
        "cuts": {trial["name"]: trial["cut"] for trial in winners},
        "models": dict(
            zip(RESCORERS, shared_map(refit, winners, "Fitting the rescorers", key="rescorers"), strict=True)
        ),
    }


def cross_validated_scores(
    fitted: dict[str, Any], found: Candidates, matches: Matches, fold_count: int, seed: int
) -> dict[str, np.ndarray]:
    """Each rescorer's scores for the images that it was fitted on: a fold's come from a fit on the other folds."""
    folds = _folds(found, fold_count, seed)
    return {
        name: _out_of_fold_scores(name, best_trial(fitted["trials"], name)["options"], found, matches, folds)
        for name in RESCORERS
    }


def best_trial(trials: list[dict[str, Any]], name: str) -> dict[str, Any]:
    return _best([trial for trial in trials if trial["name"] == name])


def name_of(fitted: dict[str, Any], wish: str) -> str:
    return fitted["best"] if wish == "best" else wish


def load_rescorer(fitted: dict[str, Any], name: str) -> Rescorer:
    return RESCORERS[name].from_state_dict(fitted["models"][name])


def _folds(found: Candidates, fold_count: int, seed: int) -> np.ndarray:
    """The fold of each candidate. Those of one image share it."""
    image_folds = np.random.default_rng(seed).permutation(len(found.starts) - 1) % fold_count
    return image_folds[found.images]


def _out_of_fold_scores(
    name: str, options: dict[str, Any], found: Candidates, matches: Matches, folds: np.ndarray
) -> np.ndarray:
    scores = np.empty(len(folds))
    for fold in np.unique(folds):
        is_held = folds == fold
        model = RESCORERS[name].fit(found.where(~is_held), matches.where(~is_held), **options)
        scores[is_held] = model(found.where(is_held))
    return scores


def _best_cut(scores: np.ndarray, matches: Matches) -> float:
    """The score that gives the highest F1, over all classes."""
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > -np.inf)]
    if not len(order):
        return 0.0
    f1 = matches.where(order).hits().cumsum() / (np.arange(1, len(order) + 1) + matches.object_counts.sum())
    return float(np.nextafter(scores[order[f1.argmax()]], -np.inf))


def _best(trials: list[dict[str, Any]]) -> dict[str, Any]:
    return max(trials, key=lambda trial: trial["map50"])
