"""Checkpoints of the detector and of the classifier, ready for pictures."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from espalier.checkpoints import Checkpoint
from espalier.components import Config
from espalier.drawing import Mark, draw_marks
from espalier.pictures import Picture
from espalier.placement import Placement, paint_all
from espalier.predictor import Entry, Predictor
from espalier.settings import Fraction, InputSize, Settings
from yolo9000.decoding import ClassScorer, descend, find_candidates
from yolo9000.detector import Detector
from yolo9000.naming import NamingSettings, ObjectNamer, caption, describe_path, draw_objects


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
        self.namer = ObjectNamer(self.detector.head, checkpoint.blueprint["nodes"], settings)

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


def darknet_letterbox(pixels: np.ndarray, width: int, height: int) -> tuple[Tensor, Placement]:
    """To the last digit: the size is truncated, the corners are aligned, and an odd margin is half a pixel off."""
    rows, columns = pixels.shape[:2]
    is_wide = width * rows < height * columns
    inner = (max(1, rows * width // columns), width) if is_wide else (height, max(1, columns * height // rows))
    resized = F.interpolate(
        torch.tensor(pixels).permute(2, 0, 1)[None].float(), inner, mode="bilinear", align_corners=True
    )
    canvas, top, left = torch.full((height, width, 3), 127.5), (height - inner[0]) // 2, (width - inner[1]) // 2
    canvas[top : top + inner[0], left : left + inner[1]] = resized[0].permute(1, 2, 0)
    across, down = inner[1] / width, inner[0] / height
    return canvas, Placement((1 - across) / 2, (1 - down) / 2, across, down)
