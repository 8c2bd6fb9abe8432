"""The LightningModule of `experiment=rescore`: rescorers for candidates that are given."""

from collections.abc import Callable
from typing import Any

import numpy as np

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError, some_of
from espalier.io.console import say
from espalier.loading.data_sets import BoxData, Split
from espalier.method import Method
from espalier.metrics.voc import match
from espalier.records import Candidates, Detections, Records
from espalier.report.sections import Evaluation
from espalier.settings.validation import Settings
from espalier.stages import shared_map
from rcnn_context.evaluation import compare, describe_fit
from rcnn_context.selection import (
    RESCORERS,
    RescoringSettings,
    best_trial,
    cross_validated_scores,
    fit_rescorers,
    load_rescorer,
    name_of,
)
from rcnn_context.visualisation import layout_galleries

HEADLINE = (
    "map50",
    "map50_11pt",
    "map",
    "map50_input",
    "map50_nms",
    "map50_soft_nms",
    "map50_structured",
    "map50_boosted",
)


class RescoreSettings(Settings):
    rescoring: RescoringSettings


class Rescore(Method):
    takes_steps = False
    settings_type: Any = RescoreSettings

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = self.settings_type(**settings)

    def survey(self, datamodule: Any) -> dict[str, Any]:
        return {"classes": list(datamodule.data.classes), "category_ids": datamodule.data.category_ids}

    def assemble(self, datamodule: Any) -> None:
        self.data: BoxData = datamodule.data
        self.classes: tuple[str, ...] = tuple(self.spec["classes"])
        if unknown := sorted(set(self.data.classes) - set(self.classes)):
            raise UserError(f"The data has classes that the checkpoint was not trained on: {some_of(unknown)}.")
        self._own_index = np.array([self.classes.index(name) for name in self.data.classes])

    def load_weights(self, checkpoint: Checkpoint) -> None:
        """There are no networks."""

    def detections(self, split: Split, row: int) -> Detections:
        boxes, scores, indices = self.data.given[split].of(row)
        return Detections(boxes, scores, self._own_index[indices])

    def stages(self) -> dict[str, Callable[[], Any]]:
        return {"rescorers": self._fit_rescorers}

    def _fit_rescorers(self) -> dict[str, Any]:
        held_out = self.data.splits.val
        columns = shared_map(
            lambda row: self.detections("val", row), range(len(held_out)), "Candidates", key="candidates"
        )
        found = Candidates.join([Detections(*own) for own in columns])
        return fit_rescorers(found, match(held_out, found, self.classes), self.settings.rescoring, self.context.seed)

    def infer(self, batch: list[int]) -> dict[int, Detections]:
        return {row: self.detections("test", row) for row in batch}

    def evaluate(self, split: Split, predictions: dict[int, Any]) -> Evaluation:
        fitted = self.results["rescorers"]
        truth = getattr(self.data.splits, split).take(list(predictions))
        found = Candidates.join(list(predictions.values()))
        scores = {"input": found.scores} if self.data.given else {}
        scores |= self._new_scores(split, truth, found)

        wish = self.settings.rescoring.use
        use = name_of(fitted, wish)
        reason = "which validated best" if wish == "best" else "as model.rescoring.use asks"
        say(f"The rescorer in use is {use}, {reason}.")

        metrics, sections = compare(truth, found, scores, use, self.classes, self.data.protocol)
        sections += describe_fit(fitted, self.classes)
        sections += layout_galleries(truth, found, scores[use], fitted["cuts"][use], self.classes)
        named = {f"{split}/{key}": value for key, value in metrics.items()}
        named["val/score"] = best_trial(fitted["trials"], use)["map50"]
        return Evaluation(named, [f"{split}/{key}" for key in HEADLINE], sections)

    def _new_scores(self, split: Split, truth: Records, found: Candidates) -> dict[str, np.ndarray]:
        fitted = self.results["rescorers"]
        if split == "test" and not self.is_scoring_own_validation:
            return {name: load_rescorer(fitted, name)(found) for name in RESCORERS}
        say("Rescorers are fitted on the validation images, so their figures there are cross-validated.")
        matches = match(truth, found, self.classes)
        return cross_validated_scores(fitted, found, matches, self.settings.rescoring.folds, self.context.seed)
