"""Checkpoints of the detector and of the classifier, ready for pictures."""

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
from espalier.vision.images import Picture
from espalier.vision.transforms import Placement, paint_all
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
        blueprint = checkpoint.blueprint
        self.detector = Detector.from_checkpoint(checkpoint, backbone).to(device).for_inference(dtype)
        self.side, self.fit, self.device = size or blueprint["size"], blueprint["fit"], device
        self.canvas = [size] * 2 if size else blueprint.get("canvas", [])
        self.size = None if self.fit == "darknet" else self.side
        self.labels = self.detector.head.tree.names

    def paint(self, pictures: list[Picture]) -> tuple[Tensor, list[Placement]]:
        if self.fit == "darknet":
            canvases, placements = zip(*(darknet_letterbox(one.pixels, *self.canvas) for one in pictures), strict=True)
            return torch.stack(canvases), list(placements)
        images, placed = paint_all(pictures, self.side, self.fit)
        return torch.from_numpy(images), placed

    def features(self, pictures: list[Picture]) -> tuple[Tensor, list[Placement]]:
        images, placements = self.paint(pictures)
        return self.detector(images.to(self.device)), placements


class Yolo9000Predictor(TreePredictor):
    def __init__(
        self, checkpoint: Checkpoint, backbone: Config, device: torch.device, dtype: torch.dtype, **options: Any
    ) -> None:
        self.settings = settings = PredictorSettings(**options)
        super().__init__(checkpoint, backbone, device, dtype, settings.size)
        untrained_labels = checkpoint.blueprint.get("untrained_labels", ())
        self.namer = ObjectNamer(self.detector.head, checkpoint.blueprint["nodes"], settings, untrained_labels)

    def unused_options(self) -> dict[str, str]:
        return self.namer.unused_options()

    @torch.inference_mode()
    def __call__(self, pictures: list[Picture]) -> list[Entry]:
        return [{"objects": found} for found in self.namer(*self.features(pictures), [one.size for one in pictures])]

    def draw(self, picture: Picture, prediction: Entry) -> Image.Image:
        return draw_objects(picture, prediction["objects"])


class ClassifierPredictor(TreePredictor):
    def __init__(
        self, checkpoint: Checkpoint, backbone: Config, device: torch.device, dtype: torch.dtype, **options: Any
    ) -> None:
        self.settings = ClassifierSettings(**options)
        super().__init__(checkpoint, backbone, device, dtype, self.settings.size)
        self.nodes = sorted(set(checkpoint.blueprint["nodes"].values()))
        self.scorer = ClassScorer(self.detector.head, self.nodes)

    def unused_options(self) -> dict[str, str]:
        return {"tree_threshold": FLAT_TREE} if self.detector.head.softmax.depth == 1 else {}

    @torch.inference_mode()
    def __call__(self, pictures: list[Picture]) -> list[Entry]:
        head = self.detector.head
        wholes = find_candidates(head, self.features(pictures)[0], 0)
        paths = zip(*(table.tolist() for table in descend(head, wholes, self.settings.tree_threshold)), strict=True)
        best = self.scorer(wholes).topk(min(self.settings.count, len(self.nodes)))
        entries = []
        for way, chances, classes in zip(paths, best.values.tolist(), best.indices.tolist(), strict=True):
            path = describe_path(head.tree, *way)
            likeliest = describe_path(head.tree, [self.nodes[index] for index in classes], chances)
            entries.append(path[-1] | {"path": path, "classes": likeliest})
        return entries

    def draw(self, picture: Picture, prediction: Entry) -> Image.Image:
        return draw_marks(picture, [Mark((0, 0, *picture.size), prediction["label"], [caption(prediction["path"])])])
