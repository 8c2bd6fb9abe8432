"""What R-CNN and rescoring alone have in common: fitting every rescorer, and comparing them."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial

from espalier.diagnosis.box_advice import Remedies, Training
from espalier.diagnosis.boxes import diagnose_boxes
from espalier.diagnosis.held_out import HeldOut, HeldOutBoxes
from espalier.errors import UserError, some_of
from espalier.io.console import say
from espalier.loading.data_sets import Split
from espalier.method import Method
from espalier.metrics.detection import DetectionEvaluator, DetectionScores
from espalier.records import Candidates, Detections, Records
from espalier.report.sections import Evaluation, in_split
from espalier.training.datamodule import BoxDataModule
from rcnn_context.appearance.fitting import LabelledImages, fit_appearance
from rcnn_context.evaluation import Comparison, comparison_metrics, comparison_sections, fitting_sections, gains
from rcnn_context.feature_maps import MappedImages
from rcnn_context.fitted import RESCORERS, FittedRescorers, best_trial
from rcnn_context.fusion import Fusion, as_one
from rcnn_context.rescorer import Cued
from rcnn_context.rescoring_settings import RescorerName
from rcnn_context.selection import CrossValidation, fit_rescorers
from rcnn_context.settings import CommonSettings
from rcnn_context.spec import ClassesSpec
from rcnn_context.state import State

HEADLINE_METRICS = ("map50", "map50_11pt", "map", "map50_wbf", *(f"map50_{name}" for name in RESCORERS))

type Found = list[Detections]  # in one image, by each detector


class Rescoring(Method):
    """Fits every rescorer on the validation images' detections, and compares them on the test images."""

    settings_type: type[CommonSettings]
    remedies: Remedies
    spec: ClassesSpec

    def __init__(self, **settings: object) -> None:
        super().__init__()
        self.settings = self.settings_type.model_validate(settings)

    # What a subclass writes.

    def held_out_detections(self) -> list[Found]:
        """Of each validation image, before any rescoring. `infer` gives the same for the test images."""
        raise NotImplementedError

    def mapped_images(self, records: Records) -> MappedImages | None:
        """The feature map of each image, if there are any."""
        raise NotImplementedError

    def baselines(self, records: Records, results: Sequence[Candidates], fused: Candidates) -> Comparison:
        """How the detectors do without a rescorer. R-CNN's candidates are no finished result, so it has none."""
        return {}

    # The rest.

    def assemble(self, datamodule: BoxDataModule) -> None:
        self.data = datamodule.data
        if unknown := sorted(set(self.data.classes) - set(self.spec.classes)):
            raise UserError(f"The data has classes that the checkpoint was not trained on: {some_of(unknown)}.")

    def records(self, split: Split) -> Records:
        return self.data.splits.val if split == "val" else self.data.splits.test

    def evaluator(self, records: Records, candidates: Candidates) -> DetectionEvaluator:
        return DetectionEvaluator(records, candidates, self.spec.classes, self.data.protocol)

    def stages(self) -> dict[str, Callable[[], State]]:
        return {"rescorers": self._fit_rescorers}

    def _fit_rescorers(self) -> State:
        records = self.records("val")
        results = _by_detector(self.held_out_detections())
        fusion = Fusion.fit(results, lambda own: self.evaluator(records, own)) if len(results) > 1 else None
        images = self.mapped_images(records)
        is_possible = {"input": bool(self.data.given), "visual": images is not None}
        names = [name for name in RESCORERS if is_possible.get(name, True)]
        validation = self._cross_validation(records, as_one(results, fusion), images)
        return fit_rescorers(validation, names, self.settings.rescoring, fusion).state_dict()

    def _cross_validation(self, records: Records, cued: Cued, images: MappedImages | None) -> CrossValidation:
        evaluator = self.evaluator(records, cued.candidates)
        look = None
        if images:
            training = self.data.splits.train
            has_more = self.has_own_training_images and len(training) > 0
            more = LabelledImages(training, mapped) if has_more and (mapped := self.mapped_images(training)) else None
            look = partial(fit_appearance, images=images, more=more)
        return CrossValidation(evaluator, cued.cues, look, self.settings.rescoring.folds, self.context.seed)

    @cached_property
    def fitted(self) -> FittedRescorers:
        return FittedRescorers.from_state_dict(self.results["rescorers"])

    def evaluate(self, split: Split, predictions: dict[int, Found]) -> Evaluation:
        fitted = self.fitted
        records = self.records(split).take(list(predictions))
        results = _by_detector(predictions.values())
        cued = as_one(results, fitted.fusion)
        images = self.mapped_images(records) if fitted.appearance else None

        names = [name for name in fitted.models if images or name != "visual"]
        if split == "test" and not self.is_scoring_own_validation:
            rescored = self._rescored(names, records, cued, images)
        else:
            rescored = self._cross_validated(names, records, cued, images)

        choice = self.settings.rescoring.use
        in_use = fitted.resolve(choice, has_images=images is not None)
        if choice != "best":
            say(f"The rescorer in use is {in_use}, as model.rescoring.use asks.")
        elif in_use == "input":
            say("No rescorer gained more than chance on the held-out images, so the scores stay as they are.")
        else:
            say(f"The rescorer in use is {in_use}, which validated best.")

        comparison = dict(self.baselines(records, results, cued.candidates))
        comparison |= {name: result for name, result in rescored.items() if name != "input"}
        key = "wbf" if in_use == "input" and fitted.fusion else in_use
        gain_metrics, gain_table = gains(comparison, key)
        metrics = in_split(split, comparison_metrics(comparison, key) | gain_metrics)
        metrics["val/score"] = best_trial(fitted.trials, in_use).map50
        sections = [gain_table, *comparison_sections(comparison, key), *fitting_sections(fitted, self.spec.classes)]
        evaluation = Evaluation(metrics, [f"{split}/{key}" for key in HEADLINE_METRICS], sections)

        threshold = math.nextafter(fitted.thresholds[in_use], math.inf)  # a candidate must exceed the rescorer's
        box_counts = self.data.splits.train.box_counts() if self.has_own_training_images else {}
        training = Training(self.remedies, box_counts)
        return evaluation.before(diagnose_boxes(split, comparison[key], threshold, None, training))

    def held_out_predictions(self, predictions: dict[int, Found]) -> list[HeldOut]:
        records = self.records("test").take(list(predictions))
        images = self.mapped_images(records) if self.fitted.appearance else None
        name = self.fitted.resolve(self.settings.rescoring.use, has_images=images is not None)
        cued = as_one(_by_detector(predictions.values()), self.fitted.fusion)
        result = self._rescored([name], records, cued, images)[name]
        return [HeldOutBoxes(records, self.spec.classes, result.detections)]

    def _rescored(
        self, names: Sequence[RescorerName], records: Records, cued: Cued, images: MappedImages | None
    ) -> dict[RescorerName, DetectionScores]:
        unmoved = self.evaluator(records, cued.candidates)  # it matches the boxes once, for all that leave them alone
        rescored = {}
        for name in names:
            prepared = self.fitted.prepared(name, cued, images)
            evaluator = unmoved if prepared is cued else self.evaluator(records, prepared.candidates)
            rescored[name] = evaluator.score(self.fitted.scores(name, prepared))
        return rescored

    def _cross_validated(
        self, names: Sequence[RescorerName], records: Records, cued: Cued, images: MappedImages | None
    ) -> dict[RescorerName, DetectionScores]:
        say("Rescorers are fitted on the validation images, so their metrics there are cross-validated.")
        validation = self._cross_validation(records, cued, images)
        for name in names:
            validation.trials(name, [best_trial(self.fitted.trials, name).options])
        return {name: validation.result(name) for name in names}


def _by_detector(by_image: Iterable[Found]) -> list[Candidates]:
    return [Candidates.join(detections) for detections in zip(*by_image, strict=True)]
