"""The predictors: an R-CNN checkpoint for images, and a rescorer's checkpoint for another detector's results."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.distributed.devices import usable_cores
from espalier.errors import UserError, some_of
from espalier.loading.result_files import ResultFiles, image_key
from espalier.predictions import DetectedObject, Prediction
from espalier.predictor import InferenceContext, Predictor
from espalier.records import Candidates, Detections
from espalier.settings.validation import Fraction, Settings
from espalier.vision.drawing import CaptionedBox, draw_boxes
from espalier.vision.images import DecodedImage
from rcnn_context.detector.detection import detect
from rcnn_context.detector.heads import LinearHeads
from rcnn_context.detector.inputs import DetectorInput
from rcnn_context.detector.network import MAX_IMAGE_SIDE, build_network
from rcnn_context.fitted import FittedRescorers
from rcnn_context.rescorer import DROPPED
from rcnn_context.rescoring_settings import RescorerChoice
from rcnn_context.settings import RcnnSettings, RescoreSettings
from rcnn_context.spec import ClassesSpec

SCORE_DECIMALS = 4
BOX_DECIMALS = 1


class RescorerOptions(Settings):
    rescorer: RescorerChoice | None  # None: the one that the run used
    threshold: Fraction | None


class RcnnPredictor(Predictor):
    size = MAX_IMAGE_SIDE
    options: RescorerOptions

    def load(self, checkpoint: Checkpoint, context: InferenceContext) -> None:
        spec = ClassesSpec.from_state_dict(checkpoint.spec)
        self.labels = spec.classes
        self.box_classes = spec.classes
        self.category_ids = spec.category_ids

        self.settings = RcnnSettings.from_checkpoint(checkpoint)
        self.heads = LinearHeads.from_state_dict(checkpoint.result("heads")).to(context.device)
        self.rescorers = FittedRescorers.from_state_dict(checkpoint.result("rescorers"))

        network = build_network(context.build_backbone(), len(spec.classes), self.settings.regions)
        checkpoint.load_into(network, "network.")
        self.network = network.to(context.device).for_inference(context.dtype)

    def configure(self, **options: object) -> None:
        self.options = RescorerOptions.model_validate(options)
        name = self.rescorers.resolve(self.options.rescorer or self.settings.rescoring.use)
        self.rescorer = self.rescorers.models[name]
        self.validated_threshold = self.rescorers.thresholds[name]

    @torch.inference_mode()
    def __call__(self, images: list[DecodedImage]) -> list[Prediction]:
        candidates = self._detect(images)
        scores = self.rescorer(candidates)
        shown = candidates.rescored(np.where(self._is_shown(scores), scores, DROPPED))
        return [Prediction(objects=self._objects(shown.of(index))) for index in range(len(images))]

    def draw(self, image: DecodedImage, prediction: Prediction) -> Image.Image:
        marks = [
            CaptionedBox(detected["box"], detected["label"], [f"{detected['label']} {detected['score']:.2f}"])
            for detected in prediction["objects"]
        ]
        return draw_boxes(image, marks, self.labels)

    def _detect(self, images: list[DecodedImage]) -> Candidates:
        # Threads, and not `shared_map`: inside a user's distributed program, each rank has images of its own.
        with ThreadPoolExecutor(usable_cores()) as pool:
            all_proposals = list(pool.map(self.settings.proposals, images))

        detections = []
        for image, proposals in zip(images, all_proposals, strict=True):
            detector_input = DetectorInput(self.network.source(image), proposals, image.size)
            detections.append(detect(self.network, self.heads, detector_input, self.settings.candidates))
        return Candidates.join(detections)

    def _is_shown(self, scores: np.ndarray) -> np.ndarray:
        if self.options.threshold is None:
            return scores > self.validated_threshold
        return scores.round(SCORE_DECIMALS) >= self.options.threshold  # the number that the user sees

    def _objects(self, detections: Detections) -> list[DetectedObject]:
        return [
            DetectedObject(
                label=self.labels[class_index],
                score=float(score.round(SCORE_DECIMALS)),
                box=box.round(BOX_DECIMALS).tolist(),
            )
            for box, score, class_index in zip(*detections, strict=True)
        ]


class ResultRescorer:
    """What `espalier.load` returns for a checkpoint of `experiment=rescore`. It needs no images."""

    def __init__(self, checkpoint: Checkpoint, **options: object) -> None:
        self.options = RescorerOptions.model_validate(options)

        spec = ClassesSpec.from_state_dict(checkpoint.spec)
        self.labels = spec.classes
        self.category_ids = spec.category_ids
        self._class_index = {label: index for index, label in enumerate(self.labels)}

        settings = RescoreSettings.from_checkpoint(checkpoint)
        rescorers = FittedRescorers.from_state_dict(checkpoint.result("rescorers"))
        name = rescorers.resolve(self.options.rescorer or settings.rescoring.use)
        self.rescorer = rescorers.models[name]

    def __call__(self, boxes: ArrayLike | Tensor, scores: ArrayLike | Tensor, labels: Sequence[str]) -> np.ndarray:
        """Rescore the detections of one image.

        Args:
            boxes: (N, 4) as x1, y1, x2, y2 in pixels.
            scores: (N,) the detector's own.
            labels: The class name of each box.

        Returns:
            (N,) The new scores, in the same order. A box that is dropped scores -inf.
        """
        classes = self._class_indices(labels)
        box_array = _as_float_array(boxes)
        score_array = _as_float_array(scores)
        if score_array.shape != classes.shape or box_array.size != 4 * len(classes):
            raise UserError(
                f"There are {len(classes)} labels, boxes of shape {box_array.shape} and scores of shape "
                f"{score_array.shape}. Each label needs one box, as x1, y1, x2, y2, and one score."
            )
        detections = Detections(box_array.reshape(-1, 4), score_array, classes)
        candidates, input_positions = Candidates.from_unsorted(detections, np.zeros_like(classes), 1)
        return self._rescore(candidates, input_positions)

    def files(self, results: ResultFiles) -> np.ndarray:
        """A new score for each detection, in the order of the files."""
        images = {image_key(image) for image in set(results.images)}
        candidates, input_positions = results.candidates(list(images))
        return self._rescore(candidates, input_positions)

    def _class_indices(self, labels: Sequence[str]) -> np.ndarray:
        if unknown := sorted({label for label in labels if label not in self._class_index}):
            raise UserError(f"The rescorer does not know {some_of(unknown)}. It knows {some_of(self.labels)}.")
        return np.array([self._class_index[label] for label in labels], int)

    def _rescore(self, candidates: Candidates, input_positions: np.ndarray) -> np.ndarray:
        """Each candidate's new score, at the position that it had before the candidates were sorted."""
        scores = np.empty(len(input_positions))
        scores[input_positions] = self.rescorer(candidates)
        if self.options.threshold is not None:
            scores[scores < self.options.threshold] = DROPPED
        return scores


def _as_float_array(values: ArrayLike | Tensor) -> np.ndarray:
    """By way of PyTorch, so that a tensor may lie on a GPU or need a gradient."""
    return torch.as_tensor(values, dtype=torch.float64).numpy(force=True)
