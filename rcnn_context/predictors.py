"""R-CNN and rescorer checkpoints, ready for images and for result files."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.distributed.devices import usable_cores
from espalier.errors import UserError, some_of
from espalier.loading.result_files import ResultFiles, image_key
from espalier.predictions import DetectedObject, Prediction
from espalier.predictor import InferenceContext, Predictor
from espalier.proposals import SelectiveSearch
from espalier.records import Candidates, Detections
from espalier.settings.validation import Fraction, Settings
from espalier.vision.drawing import Mark, draw_marks
from espalier.vision.images import DecodedImage
from rcnn_context.detector.detection import CandidateSettings, LinearHeads, detect
from rcnn_context.detector.inputs import View
from rcnn_context.detector.network import WARP_SOURCE_SIDE, RegionNetwork, RegionSettings
from rcnn_context.rescorer import Rescorer
from rcnn_context.selection import Name, load_rescorer, name_of

SCORE_DECIMALS = 4


class RescorerOptions(Settings):
    rescorer: Name | Literal["best"] | None
    threshold: Fraction | None

    def load(self, checkpoint: Checkpoint) -> tuple[Rescorer, float]:
        """The rescorer, and the score above which validation takes a candidate for an object."""
        fitted = checkpoint.result("rescorers")
        name = name_of(fitted, self.rescorer or checkpoint.config["model"]["rescoring"]["use"])
        return load_rescorer(fitted, name), fitted["cuts"][name]


class RcnnPredictor(Predictor):
    size = WARP_SOURCE_SIDE

    def load(self, checkpoint: Checkpoint, context: InferenceContext) -> None:
        model = checkpoint.config["model"]
        self.checkpoint, device = checkpoint, context.device
        self.labels = self.box_classes = checkpoint.spec["classes"]
        self.category_ids = checkpoint.spec["category_ids"]
        self.heads = LinearHeads.from_state_dict(checkpoint.result("heads"), device)
        self.search, self.candidates = SelectiveSearch(**model["proposals"]), CandidateSettings(**model["candidates"])
        network = RegionNetwork(context.build_backbone(), len(self.labels), RegionSettings(**model["regions"]))
        checkpoint.load_into(network, "network.")
        self.network = network.to(device).for_inference(context.dtype)

    def configure(self, **options: Any) -> None:
        self.options = RescorerOptions(**options)
        self.rescorer, self.validated_cut = self.options.load(self.checkpoint)

    @torch.inference_mode()
    def __call__(self, images: list[DecodedImage]) -> list[Prediction]:
        # Threads only: inside a user's distributed program, each rank has images of its own.
        with ThreadPoolExecutor(usable_cores()) as pool:
            proposals = list(pool.map(self.search, images))
        views = (
            View(self.network.source(image), boxes, image.size) for image, boxes in zip(images, proposals, strict=True)
        )
        found = Candidates.join([detect(self.network, self.heads, view, self.candidates) for view in views])
        scores = self.rescorer(found)
        shown = found.rescored(np.where(self._is_shown(scores), scores, -np.inf))
        return [{"objects": self._objects(shown.of(position))} for position in range(len(images))]

    def _is_shown(self, scores: np.ndarray) -> np.ndarray:
        if self.options.threshold is None:
            return scores > self.validated_cut
        return scores.round(SCORE_DECIMALS) >= self.options.threshold  # the number that the user sees

    def _objects(self, found: Detections) -> list[DetectedObject]:
        return [
            {"label": self.labels[index], "score": float(score.round(SCORE_DECIMALS)), "box": box.round(1).tolist()}
            for box, score, index in zip(*found, strict=True)
        ]

    def draw(self, image: DecodedImage, prediction: Prediction) -> Image.Image:
        marks = [
            Mark(one["box"], one["label"], [f"{one['label']} {one['score']:.2f}"]) for one in prediction["objects"]
        ]
        return draw_marks(image, marks)


class ResultRescorer:
    def __init__(self, checkpoint: Checkpoint, **options: Any) -> None:
        self.options = RescorerOptions(**options)
        self.rescorer, _ = self.options.load(checkpoint)
        self.labels: list[str] = checkpoint.spec["classes"]
        self.category_ids: dict[str, str] = checkpoint.spec["category_ids"]
        self._class_index = {label: index for index, label in enumerate(self.labels)}

    def __call__(self, boxes: Any, scores: Any, labels: Sequence[str]) -> np.ndarray:
        """New scores for one image's boxes (N, 4), in their order. A box that is dropped scores -inf."""
        if unknown := sorted({label for label in labels if label not in self._class_index}):
            raise UserError(f"The rescorer does not know {some_of(unknown)}. It knows {some_of(self.labels)}.")
        classes = np.array([self._class_index[label] for label in labels], int)
        boxes, scores = (torch.as_tensor(values, dtype=torch.float64).numpy(force=True) for values in (boxes, scores))
        if scores.shape != classes.shape or boxes.size != 4 * len(classes):
            raise UserError(
                f"There are {len(classes)} labels, boxes of shape {boxes.shape} and scores of shape {scores.shape}. "
                "Each label needs one box, as x1, y1, x2, y2, and one score."
            )
        detections = Detections(boxes.reshape(-1, 4), scores, classes)
        return self._rescore(*Candidates.sorting(detections, np.zeros_like(classes), 1))

    def files(self, results: ResultFiles) -> np.ndarray:
        """A new score for each detection, in the order of the files."""
        images = {image_key(image) for image in set(results.images)}
        return self._rescore(*results.candidates(list(images)))

    def _rescore(self, found: Candidates, places: np.ndarray) -> np.ndarray:
        """Each candidate's new score, at its place in the input."""
        scores = np.empty(len(places))
        scores[places] = self.rescorer(found)
        if self.options.threshold is not None:
            scores[scores < self.options.threshold] = -np.inf
        return scores
