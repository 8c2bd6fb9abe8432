"""The result of the stage `rescorers`: one fitted rescorer of each kind, and the trials that led to it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from rcnn_context.boosted import BoostedModel
from rcnn_context.rescorer import Rescorer
from rcnn_context.rescoring_settings import Options, RescorerChoice, RescorerName
from rcnn_context.state import State
from rcnn_context.structured.model import StructuredModel
from rcnn_context.suppression import Nms, SoftNms

# From simple to complex. Of two that validate equally well, the earlier is used.
RESCORERS: dict[RescorerName, type[Rescorer]] = {
    "nms": Nms,
    "soft_nms": SoftNms,
    "structured": StructuredModel,
    "boosted": BoostedModel,
}


@dataclass(frozen=True)
class Trial:
    """How one rescorer did in cross-validation, with one combination of options."""

    name: RescorerName
    options: Options
    map50: float
    threshold: float  # a candidate that scores above this is taken for an object

    def state_dict(self) -> State:
        return {"name": self.name, "options": self.options, "map50": self.map50, "cut": self.threshold}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls(name=state["name"], options=state["options"], map50=state["map50"], threshold=state["cut"])


def best_trial(trials: Iterable[Trial], name: RescorerName) -> Trial:
    """The first of this rescorer's trials that has the highest mean AP."""
    return max((trial for trial in trials if trial.name == name), key=lambda trial: trial.map50)


@dataclass(frozen=True)
class FittedRescorers:
    best: RescorerName  # in cross-validation
    trials: list[Trial]
    thresholds: dict[RescorerName, float]  # of each rescorer's best trial
    models: dict[RescorerName, Rescorer]  # with the options of its best trial, and fitted on all held-out images

    def resolve(self, choice: RescorerChoice) -> RescorerName:
        return self.best if choice == "best" else choice

    def state_dict(self) -> State:
        return {
            "best": self.best,
            "trials": [trial.state_dict() for trial in self.trials],
            "cuts": self.thresholds,
            "models": {name: model.state_dict() for name, model in self.models.items()},
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls(
            best=state["best"],
            trials=[Trial.from_state_dict(trial) for trial in state["trials"]],
            thresholds=state["cuts"],
            models={name: kind.from_state_dict(state["models"][name]) for name, kind in RESCORERS.items()},
        )
