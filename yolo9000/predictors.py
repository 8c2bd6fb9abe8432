"""Checkpoints of the detector and of the classifier, ready for images."""

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.inference.exporter import Exporter
from espalier.predictions import Prediction
from espalier.predictor import InferenceContext, Predictor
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
    def load(self, checkpoint: Checkpoint, context: InferenceContext) -> None:
        self.checkpoint, self.context = checkpoint, context
        detector = Detector.from_checkpoint(checkpoint, context.build_backbone)
        self.detector = detector.to(context.device).for_inference(context.dtype)
        self.fit, self.device = checkpoint.spec["fit"], context.device
        self.labels = self.detector.head.tree.names
        self.box_classes = checkpoint.spec.get("box_classes", ())
        self.category_ids = checkpoint.spec["category_ids"]

    def use_size(self, size: int | None) -> None:
        spec = self.checkpoint.spec
        self.side = size or spec["size"]
        self.canvas = [size] * 2 if size else spec.get("canvas", [])
        self.size = None if self.fit == "darknet" else self.side

    def exporters(self) -> dict[str, Callable[[], Exporter]]:
        from yolo9000.darknet.model_files import DarknetExporter

        return {
            "onnx": self.onnx_exporter,
            "darknet": lambda: DarknetExporter(self.checkpoint, self.context.build_backbone),
        }

    def onnx_exporter(self) -> Exporter:
        raise NotImplementedError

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
    def configure(self, **options: Any) -> None:
        self.settings = settings = PredictorSettings(**options)
        self.use_size(settings.size)
        checkpoint = self.checkpoint
        untrained_labels = checkpoint.spec.get("untrained_labels", ())
        self.namer = ObjectNamer(self.detector.head, checkpoint.spec["nodes"], settings, untrained_labels)

    def onnx_exporter(self) -> Exporter:
        from espalier.inference.onnx_export import OnnxExporter
        from yolo9000.export.onnx_graph import detector_graph

        return OnnxExporter(detector_graph(self))

    def unused_options(self) -> dict[str, str]:
        return self.namer.unused_options()

    @torch.inference_mode()
    def __call__(self, images: list[DecodedImage]) -> list[Prediction]:
        return [{"objects": found} for found in self.namer(*self.features(images), [one.size for one in images])]

    def draw(self, image: DecodedImage, prediction: Prediction) -> Image.Image:
        return draw_objects(image, prediction["objects"])


class ClassifierPredictor(TreePredictor):
    def configure(self, **options: Any) -> None:
        self.settings = ClassifierSettings(**options)
        self.use_size(self.settings.size)
        checkpoint = self.checkpoint
        self.nodes = sorted(set(checkpoint.spec["nodes"].values()))
        self.scorer = ClassScorer(self.detector.head, self.nodes)

    def onnx_exporter(self) -> Exporter:
        from espalier.inference.onnx_export import OnnxExporter
        from yolo9000.export.onnx_graph import classifier_graph

        return OnnxExporter(classifier_graph(self))

    def unused_options(self) -> dict[str, str]:
        return {"tree_threshold": FLAT_TREE} if self.detector.head.softmax.depth == 1 else {}

    @torch.inference_mode()
    def __call__(self, images: list[DecodedImage]) -> list[Prediction]:
        head = self.detector.head
        wholes = find_candidates(head, self.features(images)[0], 0)
        paths = zip(*(table.tolist() for table in descend(head, wholes, self.settings.tree_threshold)), strict=True)
        best = self.scorer(wholes).topk(min(self.settings.count, len(self.nodes)))
        entries: list[Prediction] = []
        for way, chances, classes in zip(paths, best.values.tolist(), best.indices.tolist(), strict=True):
            path = describe_path(head.tree, *way)
            likeliest = describe_path(head.tree, [self.nodes[index] for index in classes], chances)
            entries.append(path[-1] | {"path": path, "classes": likeliest})
        return entries

    def draw(self, image: DecodedImage, prediction: Prediction) -> Image.Image:
        return draw_marks(image, [Mark((0, 0, *image.size), prediction["label"], [caption(prediction["path"])])])
