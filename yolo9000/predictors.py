"""Checkpoints of the detector and of the classifier, ready for images."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.inference.exporter import Exporter
from espalier.io.cache import file_stamp
from espalier.predictions import DetectedObject, Prediction
from espalier.predictor import InferenceContext, Predictor
from espalier.settings.validation import AddedClasses, Fraction, InputSize, Settings
from espalier.vision.darknet_letterbox import darknet_letterbox
from espalier.vision.images import DecodedImage
from espalier.vision.transforms import ResizeTransform, batchable_groups, resize_all
from yolo9000.decoding import ClassScorer, descend
from yolo9000.descriptions import describe_nodes, describe_objects
from yolo9000.drawing import draw_image_label, draw_objects
from yolo9000.models.detector import Detector
from yolo9000.models.head import HeadOutput
from yolo9000.models.network import TreeNetwork
from yolo9000.names.detector import NamedDetector
from yolo9000.names.encoders import RESULT, NameEncoders
from yolo9000.names.placement import add_classes
from yolo9000.names.words import Dictionary
from yolo9000.networks import load_network
from yolo9000.options import NO_TREE_TO_DESCEND, DataLabels, DetectorSettings, prediction_options, unused_settings
from yolo9000.postprocess import Options, postprocess
from yolo9000.specs import ClassifierSpec, DetectorSpec


class ClassifierSettings(Settings):
    size: InputSize | None
    tree_threshold: Fraction
    count: PositiveInt


class TreePredictor[NetworkSpec: (ClassifierSpec, DetectorSpec)](Predictor):
    spec_type: type[NetworkSpec]

    def load(self, checkpoint: Checkpoint, context: InferenceContext) -> None:
        self.checkpoint = checkpoint
        self.context = context
        self.spec: NetworkSpec = self.spec_type.from_state_dict(checkpoint.spec)
        network = load_network(self.spec, checkpoint, context.build_backbone)
        self.network: TreeNetwork = network.to(context.device).for_inference(context.dtype)
        self.tree = network.head.tree
        self.labels = self.tree.names

    def exporters(self) -> dict[str, Callable[[], Exporter]]:
        return {"onnx": self._onnx_exporter, "darknet": self._darknet_exporter}

    def resize(self, images: list[DecodedImage]) -> tuple[Tensor, list[ResizeTransform]]:
        """The network's input (B, H, W, 3), and where each image lies on it."""
        width, height = self.input_size
        if self.spec.fit == "darknet":
            letterboxes = [darknet_letterbox(image.pixels, width, height) for image in images]
            canvases, transforms = zip(*letterboxes, strict=True)
            return torch.stack(canvases), list(transforms)
        batch, placed = resize_all(images, width, self.spec.fit, self.network.cell)
        return torch.from_numpy(batch), placed

    def _configure_size(self, size: int | None) -> None:
        """Only darknet's letterbox may be other than square. It needs the images decoded in full."""
        side = size or self.spec.size
        width, height = side, side
        if self.spec.fit == "darknet" and self.spec.canvas and not size:
            width, height = self.spec.canvas
        self.input_size = (width, height)
        self.size = None if self.spec.fit == "darknet" else side

    # The exporters are imported late, so that predicting starts sooner.

    def _onnx_exporter(self) -> Exporter:
        raise NotImplementedError

    def _darknet_exporter(self) -> Exporter:
        from yolo9000.export.darknet_files import DarknetExporter

        return DarknetExporter(self.checkpoint, self.context.build_backbone)


class Yolo9000Predictor(TreePredictor[DetectorSpec]):
    spec_type = DetectorSpec
    options: Options

    def load(self, checkpoint: Checkpoint, context: InferenceContext) -> None:
        super().load(checkpoint, context)
        self._trained = cast(Detector, self.network)
        self._network_with = lru_cache(maxsize=1)(self._with_names)  # a call may repeat the classes of the last

    def configure(self, **options: Any) -> None:
        self.settings = DetectorSettings(**options)
        self._configure_size(self.settings.size)
        added = self.settings.add_classes
        file_version = tuple(file_stamp(Path(added).expanduser())) if isinstance(added, str) else ()
        self.network, name_only = self._network_with(added, self.settings.text_model, file_version)
        self.tree = self.network.head.tree
        self.labels = self.tree.names
        spec = self.spec
        labels = DataLabels(spec.nodes, spec.untrained_labels, spec.box_classes, spec.threshold, name_only)
        self.options = prediction_options(self.settings, self.network.head, labels)

        new_classes = [self.tree.unique_name(node) for node in name_only]
        self.box_classes = [*spec.box_classes, *new_classes]
        self.category_ids = _with_new_ids(spec, new_classes) if new_classes else spec.category_ids

    def _with_names(
        self, added: AddedClasses | None, text_model: str | None, _file_version: object
    ) -> tuple[TreeNetwork, list[int]]:
        """The network, and the nodes of its name-only classes."""
        names = self.spec.names
        cache = self.context.cache
        if added is not None:
            config = self.checkpoint.config
            dictionary = Dictionary(cache, Path(config["data"].get("root") or ""))
            names = add_classes(self.spec, added, text_model or config["model"].get("text_model"), dictionary)
        if names is None:
            return self._trained, []
        encoders = NameEncoders.of(names, self.checkpoint.results.get(RESULT), cache, self.context.device)
        trained_labels = self.spec.trained_labels
        return NamedDetector(self._trained, trained_labels, names, encoders), names.name_only(trained_labels)

    def unused_options(self) -> dict[str, str]:
        unused = unused_settings(self.options, self.tree)
        if self.spec.names:
            unused["text_model"] = "the checkpoint has its own"
        return unused

    @torch.inference_mode()
    def __call__(self, images: list[DecodedImage]) -> list[Prediction]:
        objects: dict[int, list[DetectedObject]] = {}
        for positions in batchable_groups(images, self.spec.fit):
            group = [images[position] for position in positions]
            batch, transforms = self.resize(group)
            output = self.network(batch.to(self.context.device))
            objects.update(zip(positions, self.objects(output, self.options, group, transforms), strict=True))
        return [{"objects": objects[position]} for position in range(len(images))]

    def objects(
        self, output: HeadOutput, options: Options, images: Sequence[DecodedImage], transforms: list[ResizeTransform]
    ) -> list[list[DetectedObject]]:
        """The objects of each image, from the network's output for them."""
        batch = postprocess(output, self.network.head, options)
        return [
            describe_objects(detections, self.tree, transform, image.size, keep_empty_boxes=self.settings.as_eval)
            for detections, transform, image in zip(batch, transforms, images, strict=True)
        ]

    def draw(self, image: DecodedImage, prediction: Prediction) -> Image.Image:
        classes = [self.tree.names[node] for node in self.spec.nodes.values()]
        return draw_objects(image, prediction["objects"], [*classes, *self.box_classes[len(self.spec.box_classes) :]])

    def _onnx_exporter(self) -> Exporter:
        from yolo9000.export.onnx_files import detector_exporter

        return detector_exporter(self)


def _with_new_ids(spec: DetectorSpec, new_classes: Sequence[str]) -> dict[str, str]:
    """COCO's category ids. The old classes keep those that they have without the new ones."""
    ids = spec.category_ids or {name: str(number) for number, name in enumerate(sorted(spec.box_classes), start=1)}
    highest = max((int(text) for text in ids.values() if text.isdecimal()), default=0)
    return {name: str(number) for number, name in enumerate(new_classes, start=highest + 1)} | ids


class ClassifierPredictor(TreePredictor[ClassifierSpec]):
    spec_type = ClassifierSpec

    def load(self, checkpoint: Checkpoint, context: InferenceContext) -> None:
        super().load(checkpoint, context)
        self.scorer = ClassScorer(self.network.head, sorted(set(self.spec.nodes.values())))

    def configure(self, **options: Any) -> None:
        self.settings = ClassifierSettings(**options)
        self._configure_size(self.settings.size)

    def unused_options(self) -> dict[str, str]:
        return {"tree_threshold": NO_TREE_TO_DESCEND} if self.tree.is_flat else {}

    @torch.inference_mode()
    def __call__(self, images: list[DecodedImage]) -> list[Prediction]:
        batch, _ = self.resize(images)
        embeddings = self.network(batch.to(self.context.device)).best_embeddings()
        paths = descend(self.network.head, embeddings, self.settings.tree_threshold)
        likeliest = self.scorer(embeddings).topk(min(self.settings.count, len(self.scorer.nodes)))
        columns = (paths.nodes, paths.probabilities, self.scorer.nodes[likeliest.indices], likeliest.values)

        predictions: list[Prediction] = []
        for path_nodes, path_probabilities, nodes, probabilities in zip(*map(Tensor.tolist, columns), strict=True):
            path = describe_nodes(self.tree, path_nodes, path_probabilities)
            predictions.append({**path[-1], "path": path, "classes": describe_nodes(self.tree, nodes, probabilities)})
        return predictions

    def draw(self, image: DecodedImage, prediction: Prediction) -> Image.Image:
        return draw_image_label(image, prediction["path"])

    def _onnx_exporter(self) -> Exporter:
        from yolo9000.export.onnx_files import classifier_exporter

        return classifier_exporter(self)
