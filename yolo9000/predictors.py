"""Checkpoints of the detector and of the classifier, ready for images."""

from typing import Any

import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.predictor import Entry, Predictor
from espalier.settings.components import Config
from espalier.settings.validation import Fraction, InputSize, Settings
from espalier.vision.darknet_letterbox import darknet_letterbox
from espalier.vision.drawing import Mark, draw_marks
from espalier.vision.images import DecodedImage
from espalier.vision.transforms import ResizeTransform, resize_all
from yolo9000.decoding import ClassScorer, descend, find_candidates
from yolo9000.models.detector import Detector
from yolo9000.naming import FLAT_TREE, NamingSettings, ObjectNamer, caption, describe_path, draw_objects


class PredictorSettings(NamingSettings):
    size: InputSize | None


class ClassifierSettings(Settings):
    size: InputSize | None
    tree_threshold: Fraction
    count: PositiveInt


class TreePredictor(Predictor):
    def __init__(
        self, checkpoint: Checkpoint, backbone: Config, device: torch.device, dtype: torch.dtype, size: int | None
    ) -> None:
        spec = checkpoint.spec
        self.detector = Detector.from_checkpoint(checkpoint, backbone).to(device).for_inference(dtype)
        self.side, self.fit, self.device = size or spec["size"], spec["fit"], device
        self.canvas = [size] * 2 if size else spec.get("canvas", [])
        self.size = None if self.fit == "darknet" else self.side
        self.labels = self.detector.head.tree.names

    def apply(self, decoded_images: list[DecodedImage]) -> tuple[Tensor, list[ResizeTransform]]:
        if self.fit == "darknet":
            canvases, transforms = zip(
                *(darknet_letterbox(one.pixels, *self.canvas) for one in decoded_images), strict=True
            )
            return torch.stack(canvases), list(transforms)
        images, placed = resize_all(decoded_images, self.side, self.fit)
        return torch.from_numpy(images), placed

    def features(self, decoded_images: list[DecodedImage]) -> tuple[Tensor, list[ResizeTransform]]:
        images, transforms = self.apply(decoded_images)
        return self.detector(images.to(self.device)), transforms


class Yolo9000Predictor(TreePredictor):
    def __init__(
        self, checkpoint: Checkpoint, backbone: Config, device: torch.device, dtype: torch.dtype, **options: Any
    ) -> None:
        self.settings = settings = PredictorSettings(**options)
        super().__init__(checkpoint, backbone, device, dtype, settings.size)
        untrained_labels = checkpoint.spec.get("untrained_labels", ())
        self.namer = ObjectNamer(self.detector.head, checkpoint.spec["nodes"], settings, untrained_labels)

    def unused_options(self) -> dict[str, str]:
        return self.namer.unused_options()

    @torch.inference_mode()
    def __call__(self, images: list[DecodedImage]) -> list[Entry]:
        return [{"objects": found} for found in self.namer(*self.features(images), [one.size for one in images])]

    def draw(self, image: DecodedImage, prediction: Entry) -> Image.Image:
        return draw_objects(image, prediction["objects"])


class ClassifierPredictor(TreePredictor):
    def __init__(
        self, checkpoint: Checkpoint, backbone: Config, device: torch.device, dtype: torch.dtype, **options: Any
    ) -> None:
        self.settings = ClassifierSettings(**options)
        super().__init__(checkpoint, backbone, device, dtype, self.settings.size)
        self.nodes = sorted(set(checkpoint.spec["nodes"].values()))
        self.scorer = ClassScorer(self.detector.head, self.nodes)

    def unused_options(self) -> dict[str, str]:
        return {"tree_threshold": FLAT_TREE} if self.detector.head.softmax.depth == 1 else {}

    @torch.inference_mode()
    def __call__(self, images: list[DecodedImage]) -> list[Entry]:
        head = self.detector.head
        wholes = find_candidates(head, self.features(images)[0], 0)
        paths = zip(*(table.tolist() for table in descend(head, wholes, self.settings.tree_threshold)), strict=True)
        best = self.scorer(wholes).topk(min(self.settings.count, len(self.nodes)))
        entries = []
        for way, chances, classes in zip(paths, best.values.tolist(), best.indices.tolist(), strict=True):
            path = describe_path(head.tree, *way)
            likeliest = describe_path(head.tree, [self.nodes[index] for index in classes], chances)
            entries.append(path[-1] | {"path": path, "classes": likeliest})
        return entries

    def draw(self, image: DecodedImage, prediction: Entry) -> Image.Image:
        return draw_marks(image, [Mark((0, 0, *image.size), prediction["label"], [caption(prediction["path"])])])
