"""The LightningModule of `experiment=rescore`: it fits rescorers on another detector's results."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.diagnosis.box_advice import CHECK_LABELS, Remedies, Training
from espalier.diagnosis.boxes import diagnose_boxes
from espalier.diagnosis.held_out import HeldOut, HeldOutBoxes
from espalier.errors import UserError, some_of
from espalier.io.console import say
from espalier.loading.data_sets import Split
from espalier.method import Method
from espalier.metrics.detection import DetectionEvaluator
from espalier.metrics.voc import match
from espalier.records import Candidates, Detections, Records
from espalier.report.sections import Evaluation, in_split
from espalier.stages import shared_map
from espalier.training.datamodule import BoxDataModule
from rcnn_context.evaluation import comparison_metrics, comparison_sections, fitting_sections
from rcnn_context.fitted import FittedRescorers, best_trial
from rcnn_context.rescoring_settings import RescorerName
from rcnn_context.selection import CrossValidation, fit_rescorers
from rcnn_context.settings import RescoreSettings
from rcnn_context.spec import ClassesSpec
from rcnn_context.state import State

HEADLINE_METRICS = (
    "map50",
    "map50_11pt",
    "map",
    "map50_input",
    "map50_nms",
    "map50_soft_nms",
    "map50_structured",
    "map50_boosted",
)


class Rescore(Method):
    """Fits every rescorer on the validation images' detections, and compares them on the test images."""

    takes_steps = False
    spec_type = ClassesSpec
    settings_type: type[RescoreSettings] = RescoreSettings
    remedies = Remedies(
        small_objects="a larger input for your detector",
        poor_boxes="a larger input or a longer training for your detector, since a rescorer moves no box",
        crowds="a higher IoU threshold in your detector's NMS, which leaves the choice to the rescorer",
        duplicates="results for more images, from which the rescorer can learn to drop them",
        wrong_labels=CHECK_LABELS,
        missing_labels=CHECK_LABELS,
    )

    spec: ClassesSpec

    def __init__(self, **settings: object) -> None:
        super().__init__()
        self.settings = self.settings_type.model_validate(settings)

    def survey(self, datamodule: BoxDataModule) -> ClassesSpec:
        return ClassesSpec(classes=list(datamodule.data.classes), category_ids=datamodule.data.category_ids)

    def assemble(self, datamodule: BoxDataModule) -> None:
        self.data = datamodule.data
        class_index = {name: index for index, name in enumerate(self.spec.classes)}
        if unknown := sorted(set(self.data.classes) - class_index.keys()):
            raise UserError(f"The data has classes that the checkpoint was not trained on: {some_of(unknown)}.")
        # When a checkpoint scores other data, that data may number its classes differently.
        self._data_to_spec_class = np.array([class_index[name] for name in self.data.classes])

    def load_weights(self, checkpoint: Checkpoint) -> None:
        """There are no networks."""

    def records(self, split: Split) -> Records:
        return self.data.splits.val if split == "val" else self.data.splits.test

    def detections(self, split: Split, row: int) -> Detections:
        """One image's detections, before any rescoring."""
        detections = self.data.given[split].of(row)
        return detections._replace(classes=self._data_to_spec_class[detections.classes])

    def stages(self) -> dict[str, Callable[[], State]]:
        return {"rescorers": self._fit_rescorers}

    def _fit_rescorers(self) -> State:
        held_out = self.records("val")
        by_image = shared_map(partial(self.detections, "val"), range(len(held_out)), "Candidates", key="candidates")
        candidates = Candidates.join([Detections(*fields) for fields in by_image])  # plain tuples after a resume
        matches = match(held_out, candidates, self.spec.classes)
        return fit_rescorers(candidates, matches, self.settings.rescoring, self.context.seed).state_dict()

    def infer(self, batch: list[int]) -> dict[int, Detections]:
        return {row: self.detections("test", row) for row in batch}

    def evaluate(self, split: Split, predictions: dict[int, Detections]) -> Evaluation:
        fitted = FittedRescorers.from_state_dict(self.results["rescorers"])
        ground_truth = self.records(split).take(list(predictions))
        candidates = Candidates.join(list(predictions.values()))
        evaluator = DetectionEvaluator(ground_truth, candidates, self.spec.classes, self.data.protocol)

        new_scores = self._new_scores(split, fitted, evaluator)
        comparison = {}
        if self.data.given:  # R-CNN's own candidates are no finished result, so they have no such baseline
            comparison["input"] = evaluator.score()
        for name, scores in new_scores.items():
            comparison[name] = evaluator.score(scores)

        choice = self.settings.rescoring.use
        in_use = fitted.resolve(choice)
        reason = "which validated best" if choice == "best" else "as model.rescoring.use asks"
        say(f"The rescorer in use is {in_use}, {reason}.")

        metrics = in_split(split, comparison_metrics(comparison, in_use))
        metrics["val/score"] = best_trial(fitted.trials, in_use).map50
        sections = [*comparison_sections(comparison, in_use), *fitting_sections(fitted, self.spec.classes)]
        evaluation = Evaluation(metrics, [f"{split}/{key}" for key in HEADLINE_METRICS], sections)

        threshold = math.nextafter(fitted.thresholds[in_use], math.inf)  # a candidate must exceed the rescorer's
        box_counts = self.data.splits.train.box_counts() if self.has_own_training_images else {}
        training = Training(self.remedies, box_counts)
        return evaluation.before(diagnose_boxes(split, comparison[in_use], threshold, None, training))

    def held_out_predictions(self, predictions: dict[int, Detections]) -> list[HeldOut]:
        fitted = FittedRescorers.from_state_dict(self.results["rescorers"])
        rescorer = fitted.models[fitted.resolve(self.settings.rescoring.use)]
        candidates = Candidates.join(list(predictions.values()))
        records = self.records("test").take(list(predictions))
        return [HeldOutBoxes(records, self.spec.classes, candidates.rescored(rescorer(candidates)))]

    def _new_scores(
        self, split: Split, fitted: FittedRescorers, evaluator: DetectionEvaluator
    ) -> dict[RescorerName, np.ndarray]:
        """Each rescorer's scores for the evaluator's detections. No rescorer scores an image that it was fitted on."""
        candidates = evaluator.detections
        if split == "test" and not self.is_scoring_own_validation:
            return {name: model(candidates) for name, model in fitted.models.items()}

        say("Rescorers are fitted on the validation images, so their metrics there are cross-validated.")
        validation = CrossValidation(candidates, evaluator.matches, self.settings.rescoring.folds, self.context.seed)
        return {name: validation.scores(name, best_trial(fitted.trials, name).options) for name in fitted.models}
