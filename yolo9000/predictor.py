"""A YOLO9000 checkpoint, ready for pictures."""

from typing import Any

import torch
from PIL import Image

from espalier.checkpoints import Checkpoint
from espalier.components import Config
from espalier.pictures import Picture, paint_all
from espalier.predictor import Predictor
from espalier.settings import InputSize
from yolo9000.detector import Detector
from yolo9000.naming import NamingSettings, ObjectNamer, draw_objects


class PredictorSettings(NamingSettings):
    size: InputSize | None


class Yolo9000Predictor(Predictor):
    def __init__(
        self, checkpoint: Checkpoint, backbone: Config, device: torch.device, dtype: torch.dtype, **options: Any
    ) -> None:
        settings, blueprint = PredictorSettings(**options), checkpoint.blueprint
        detector = Detector.from_blueprint(blueprint, backbone).requires_grad_(False)
        detector.load(checkpoint)
        self.detector = detector.to(device).for_inference(dtype)
        self.namer = ObjectNamer(self.detector.head, blueprint["nodes"], settings)
        self.size, self.fit, self.device = settings.size or blueprint["size"], blueprint["fit"], device

    @torch.inference_mode()
    def __call__(self, pictures: list[Picture]) -> list[dict[str, Any]]:
        images, placements = paint_all(pictures, self.size, self.fit)
        features = self.detector(torch.from_numpy(images).to(self.device))
        return [{"objects": objects} for objects in self.namer(features, placements, [p.size for p in pictures])]

    def draw(self, picture: Picture, prediction: dict[str, Any]) -> Image.Image:
        return draw_objects(picture, prediction["objects"])
