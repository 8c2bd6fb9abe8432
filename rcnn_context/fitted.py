"""The result of the stage `rescorers`: one fitted rescorer of each kind, and the trials that led to it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from espalier.errors import UserError
from espalier.metrics.voc import Matches
from rcnn_context.appearance.model import Appearance, look_at_all
from rcnn_context.appearance.rescorer import VisualModel
from rcnn_context.boosted import BoostedModel
from rcnn_context.feature_maps import MappedImages
from rcnn_context.fusion import Fusion
from rcnn_context.rescorer import Cued, Rescorer
from rcnn_context.rescoring_settings import Options, RescorerChoice, RescorerName
from rcnn_context.state import State
from rcnn_context.structured.mean_field import MeanFieldModel
from rcnn_context.structured.model import StructuredModel
from rcnn_context.suppression import Nms, SoftNms, Unchanged

# From simple to complex. Of two that validate equally well, the earlier is used.
RESCORERS: dict[RescorerName, type[Rescorer]] = {
    "input": Unchanged,
    "nms": Nms,
    "soft_nms": SoftNms,
    "structured": MeanFieldModel,
    "boosted": BoostedModel,
    "stacked": MeanFieldModel,
    "visual": VisualModel,
}


def is_article_model(options: Options) -> bool:
    return options.get("ranking") == "greedy"


def kind_of(name: RescorerName, options: Options) -> type[Rescorer]:
    return StructuredModel if is_article_model(options) else RESCORERS[name]


def fit_rescorer(name: RescorerName, options: Options, cued: Cued, matches: Matches) -> Rescorer:
    arguments = {key: value for key, value in options.items() if key != "ranking"}
    return kind_of(name, options).fit(cued.candidates, matches, cued.cues, **arguments)


def on_top_of(scores: np.ndarray, cued: Cued) -> Cued:
    """The input of `stacked`: the candidates in their order, with the boosted model's scores."""
    return cued._replace(candidates=cued.candidates._replace(scores=scores.clip(0)))


@dataclass(frozen=True)
class Trial:
    """How one rescorer did in cross-validation, with one combination of options."""

    name: RescorerName
    options: Options
    map50: float  # of all folds together
    fold_map50: float  # the mean of each fold's own, which decides: see `CrossValidation.fold_by_fold`
    threshold: float  # a candidate that scores above this is taken for an object

    def state_dict(self) -> State:
        figures = {"map50": self.map50, "fold_map50": self.fold_map50, "cut": self.threshold}
        return {"name": self.name, "options": self.options} | figures

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls(state["name"], state["options"], state["map50"], state["fold_map50"], threshold=state["cut"])


def best_trial(trials: Iterable[Trial], name: RescorerName) -> Trial:
    """The first of this rescorer's trials that has the highest mean AP."""
    return max((trial for trial in trials if trial.name == name), key=lambda trial: trial.fold_map50)


@dataclass(frozen=True)
class FittedRescorers:
    best: RescorerName  # in cross-validation
    best_without_images: RescorerName
    trials: list[Trial]
    thresholds: dict[RescorerName, float]  # of each rescorer's best trial
    models: dict[RescorerName, Rescorer]  # with the options of its best trial, and fitted on all held-out images
    fusion: Fusion | None  # if there are several detectors
    appearance: Appearance | None  # if there were images

    def resolve(self, choice: RescorerChoice, has_images: bool = True) -> RescorerName:
        if choice == "best":
            return self.best if has_images else self.best_without_images
        if choice not in self.models:
            raise UserError(f"This run has no rescorer {choice}. It has {', '.join(self.models)}.")
        if choice == "visual" and not has_images:
            raise UserError("The rescorer visual needs the images. Name them, or choose another rescorer.")
        return choice

    def prepared(self, name: RescorerName, cued: Cued, images: MappedImages | None) -> Cued:
        """The candidates as this rescorer takes them. For `visual` the boxes move, and get cues from their images."""
        if name != "visual" or not len(cued.cues):
            return cued
        appearance = self.appearance
        assert appearance
        assert images
        return look_at_all(cued, lambda row: appearance(cued.candidates.of(row), images(row)))

    def scores(self, name: RescorerName, prepared: Cued) -> np.ndarray:
        """(M,) The new scores."""
        if not len(prepared.cues):
            return prepared.candidates.scores
        if name == "stacked":
            prepared = on_top_of(self.scores("boosted", prepared), prepared)
        return self.models[name](*prepared)

    def confidences(self, scores: np.ndarray) -> np.ndarray:
        """The detector's own scores, from 0 to 1."""
        nms = self.models["nms"]
        assert isinstance(nms, Nms)
        return nms.confidence(scores)

    def state_dict(self) -> State:
        return {
            "best": self.best,
            "best_without_images": self.best_without_images,
            "trials": [trial.state_dict() for trial in self.trials],
            "cuts": self.thresholds,
            "models": {name: model.state_dict() for name, model in self.models.items()},
            "fusion": self.fusion and self.fusion.state_dict(),
            "appearance": self.appearance and self.appearance.state_dict(),
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        trials = [Trial.from_state_dict(trial) for trial in state["trials"]]
        return cls(
            best=state["best"],
            best_without_images=state["best_without_images"],
            trials=trials,
            thresholds=state["cuts"],
            models={
                name: kind_of(name, best_trial(trials, name).options).from_state_dict(model)
                for name, model in state["models"].items()
            },
            fusion=state["fusion"] and Fusion.from_state_dict(state["fusion"]),
            appearance=state["appearance"] and Appearance.from_state_dict(state["appearance"]),
        )
