"""The predictor of an R-CNN checkpoint."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.distributed.devices import usable_cores
from espalier.predictions import DetectedObject, Prediction
from espalier.predictor import InferenceContext, Predictor
from espalier.records import Candidates
from espalier.vision.drawing import CaptionedBox, draw_boxes
from espalier.vision.images import DecodedImage
from rcnn_context.detector.detection import detect
from rcnn_context.detector.heads import LinearHeads
from rcnn_context.detector.inputs import DetectorInput
from rcnn_context.detector.network import build_network
from rcnn_context.explanation import draw_explanations
from rcnn_context.feature_maps import MAX_IMAGE_SIDE, MappedImage
from rcnn_context.fitted import FittedRescorers
from rcnn_context.objects import RescorerOptions, rescored_objects
from rcnn_context.rescorer import DROPPED, Cued
from rcnn_context.settings import RcnnSettings
from rcnn_context.spec import ClassesSpec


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
        self.rescorer = self.rescorers.resolve(self.options.rescorer or self.settings.rescoring.use)

    @torch.inference_mode()
    def __call__(self, images: list[DecodedImage]) -> list[Prediction]:
        # Threads, and not `shared_map`: inside a user's distributed program, each rank has images of its own.
        with ThreadPoolExecutor(usable_cores()) as pool:
            all_proposals = list(pool.map(self.settings.proposals, images))
        return [Prediction(objects=self._objects(*pair)) for pair in zip(images, all_proposals, strict=True)]

    def draw(self, image: DecodedImage, prediction: Prediction) -> Image.Image:
        if any(found["explanation"]["causes"] for found in prediction["objects"] if "explanation" in found):
            return draw_explanations(image, prediction["objects"], self.labels)
        marks = [
            CaptionedBox(found["box"], found["label"], [f"{found['label']} {found['score']:.2f}"])
            for found in prediction["objects"]
        ]
        return draw_boxes(image, marks, self.labels)

    def _objects(self, image: DecodedImage, proposals: np.ndarray) -> list[DetectedObject]:
        source = self.network.source(image)
        detections = detect(
            self.network, self.heads, DetectorInput(source, proposals, image.size), self.settings.candidates
        )
        cued = Cued.plain(Candidates.join([detections]))
        prepared = self.rescorers.prepared(self.rescorer, cued, lambda _: MappedImage(source, image.size))
        rescored = rescored_objects(self.rescorers, self.rescorer, prepared, self.labels, self.options.explain)
        return [found for score, found in rescored if self._is_shown(score, found)]

    def _is_shown(self, score: float, found: DetectedObject) -> bool:
        if self.options.threshold is None:
            return score > self.rescorers.thresholds[self.rescorer]
        return score > DROPPED and found["score"] >= self.options.threshold  # the number that the user sees
