"""A checkpoint of `experiment=rescore`, ready for other detectors' results."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from espalier.backbones.base import Backbone
from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError, some_of
from espalier.inference.sources import Source, decode_source
from espalier.predictions import DetectedObject
from espalier.predictor import InferenceContext
from espalier.records import Candidates, Detections
from espalier.settings.validation import Text
from rcnn_context.feature_maps import MAX_IMAGE_SIDE, MappedImage, feature_map
from rcnn_context.fitted import FittedRescorers
from rcnn_context.fusion import as_one
from rcnn_context.objects import RescorerOptions, rescored_objects
from rcnn_context.rescorer import DROPPED, Cued
from rcnn_context.rescoring_settings import RescorerName
from rcnn_context.settings import RescoreSettings
from rcnn_context.spec import RescoreSpec

type Numbers = ArrayLike | Tensor


class ResultOptions(RescorerOptions):
    images: Text | None


class ResultRescorer:
    """What `espalier.load` returns for such a checkpoint."""

    def __init__(self, checkpoint: Checkpoint, context: InferenceContext, **options: object) -> None:
        self.options = ResultOptions.model_validate(options)
        self.spec = RescoreSpec.from_state_dict(checkpoint.spec)
        self.labels = self.spec.classes
        self.category_ids = self.spec.category_ids
        self.settings = RescoreSettings.from_checkpoint(checkpoint)
        self.rescorers = FittedRescorers.from_state_dict(checkpoint.result("rescorers"))
        self.name_in_use(has_images=True)  # refuses one that the run does not have
        self._checkpoint = checkpoint
        self._context = context
        self._class_index = {label: index for index, label in enumerate(self.labels)}

    def __call__(self, boxes: Numbers, scores: Numbers, labels: Sequence[str]) -> np.ndarray:
        """Rescore the detections of one image, without looking at it.

        Args:
            boxes: (N, 4) as x1, y1, x2, y2 in pixels.
            scores: (N,) the detector's own.
            labels: The class name of each box.

        Returns:
            (N,) The new scores, in the same order. A box that is dropped scores -inf.
        """
        candidates, input_positions = self._candidates(boxes, scores, labels)
        name = self.name_in_use(has_images=False)
        new_scores = np.empty(len(input_positions))
        new_scores[input_positions] = self.rescorers.scores(name, self.fused([candidates]))
        return self.above_threshold(new_scores, name)

    def objects(
        self, *results: tuple[Numbers, Numbers, Sequence[str]], image: Source | None = None
    ) -> list[DetectedObject]:
        """The objects of one image, the best first. Unlike a plain call, this can fuse, move and explain boxes.

        Args:
            results: For each detector, in the order of training: its boxes, scores and labels, as in a plain call.
            image: In any form that a model takes.
        """
        name = self.name_in_use(has_images=image is not None)
        cued = self.fused([self._candidates(*result)[0] for result in results])
        prepared = self.rescorers.prepared(name, cued, None if image is None else lambda _: self.mapped(image))
        rescored = rescored_objects(self.rescorers, name, prepared, self.labels, self.options.explain)
        kept_scores = self.above_threshold(np.array([score for score, _ in rescored]), name)
        return [found for score, (_, found) in zip(kept_scores, rescored, strict=True) if score > DROPPED]

    def name_in_use(self, has_images: bool) -> RescorerName:
        return self.rescorers.resolve(self.options.rescorer or self.settings.rescoring.use, has_images)

    def fused(self, results: Sequence[Candidates]) -> Cued:
        if len(results) != (count := self.spec.detector_count):
            raise UserError(f"The number of detectors is {count} in this checkpoint, and {len(results)} here.")
        return as_one(results, self.rescorers.fusion)

    def mapped(self, source: Source) -> MappedImage:
        image = decode_source(source, MAX_IMAGE_SIDE)
        return MappedImage(feature_map(self._backbone, image, self.settings.size), image.size)

    def above_threshold(self, scores: np.ndarray, name: RescorerName) -> np.ndarray:
        """The detector's own scores, which `input` keeps, may lie outside 0 to 1. They are judged as confidences."""
        if self.options.threshold is None:
            return scores
        confidences = self.rescorers.confidences(scores) if name == "input" else scores
        return np.where(confidences >= self.options.threshold, scores, DROPPED)

    @cached_property
    def _backbone(self) -> Backbone:
        backbone = self._context.build_backbone().to(memory_format=torch.channels_last)
        self._checkpoint.load_into(backbone, "backbone.")
        return backbone.to(self._context.device).fused(self._context.dtype)

    def _candidates(self, boxes: Numbers, scores: Numbers, labels: Sequence[str]) -> tuple[Candidates, np.ndarray]:
        """The sorted candidates, and the position that each had."""
        if unknown := sorted({label for label in labels if label not in self._class_index}):
            raise UserError(f"The rescorer does not know {some_of(unknown)}. It knows {some_of(self.labels)}.")
        classes = np.array([self._class_index[label] for label in labels], int)
        box_array = _as_float_array(boxes)
        score_array = _as_float_array(scores)
        if score_array.shape != classes.shape or box_array.size != 4 * len(classes):
            raise UserError(
                f"There are {len(classes)} labels, boxes of shape {box_array.shape} and scores of shape "
                f"{score_array.shape}. Each label needs one box, as x1, y1, x2, y2, and one score."
            )
        detections = Detections(box_array.reshape(-1, 4), score_array, classes)
        return Candidates.from_unsorted(detections, np.zeros_like(classes), 1)


def _as_float_array(values: Numbers) -> np.ndarray:
    """By way of PyTorch, so that a tensor may lie on a GPU or need a gradient."""
    return torch.as_tensor(values, dtype=torch.float64).numpy(force=True)
