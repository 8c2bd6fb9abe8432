"""Pseudo-boxes for a second round of joint training: the objects of label-only images, as a first run finds them.

By itself that run would often box the person who holds the object, and a second round would learn the mistake. So
SigLIP chooses among the general boxes, by the label's name.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from espalier.backbones.factory import BackboneFactory
from espalier.backbones.pooling import box_means
from espalier.backbones.siglip import USUAL_MODEL
from espalier.backbones.siglip_images import SiglipImages
from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.errors import UserError
from espalier.io.console import say
from espalier.loading.inputs import Features
from espalier.records import Box, Records
from espalier.settings.components import Config
from espalier.stages import shared_map
from espalier.vision.images import record_size
from espalier.vision.transforms import Fit
from yolo9000.cached_maps import FrozenFeatures
from yolo9000.decoding import ClassScorer
from yolo9000.models.detector import Detector
from yolo9000.names.encoders import NameEncoders
from yolo9000.names.head import SCALE
from yolo9000.names.proposals import general_boxes
from yolo9000.names.regions import ScoredBoxes
from yolo9000.names.words import Dictionary
from yolo9000.networks import load_network
from yolo9000.options import default_threshold
from yolo9000.postprocess import Options, final_boxes, postprocess
from yolo9000.specs import DetectorSpec, NameSpec, spec_of

RESULT = "pseudo_boxes"
COSINE_WEIGHT = 15  # in the logarithm of a box's score
KEPT_SHARE = 0.6  # of each class's images, those with the highest scores. The others keep only their label
SAME_OBJECT_IOU = 0.5

type BoxesByRow = dict[int, list[list[Any]]]  # each box is its label and its corners in pixels


def with_boxes(labels: Records, boxes: BoxesByRow) -> Records:
    """The same images, with these boxes and no others."""
    records = (
        record._replace(boxes=tuple(Box(*box) for box in boxes.get(row, ()))) for row, record in enumerate(labels)
    )
    return Records.pack(labels.root, records)


@dataclass(frozen=True)
class Teacher:
    """The detector of the first run."""

    spec: DetectorSpec
    detector: Detector  # in its form for inference
    architecture: Config  # of its backbone
    dtype: torch.dtype

    @classmethod
    def load(cls, path: str, build_backbone: BackboneFactory, device: torch.device, dtype: torch.dtype) -> Teacher:
        checkpoint = read_checkpoint(path)
        spec = spec_of(checkpoint)
        if not isinstance(spec, DetectorSpec) or spec.fit not in ("area", "stretch"):
            raise UserError("model.teacher should be a run of a detector, with data.fit=area or stretch.")
        detector = cast(Detector, load_network(spec, checkpoint, build_backbone))
        return cls(spec, detector.to(device).for_inference(dtype), build_backbone.architecture(), dtype)

    def draw(
        self, labels: Records, student: DetectorSpec, text_model: str | None, dictionary: Dictionary
    ) -> BoxesByRow:
        """The pseudo-boxes of the label-only images `labels`. Every rank must call it."""
        rows = _rows_to_box(labels, student)
        if not rows:
            raise UserError("model.teacher would have no effect: no label-only class lies outside those with boxes.")
        images = labels.take(rows)
        finder = self._finder(images.label_classes(), student, text_model or USUAL_MODEL, dictionary)

        size = self.spec.size
        device = self.detector.head.device
        frozen = FrozenFeatures(self.detector, self.architecture, cast(Fit, self.spec.fit), dictionary.cache, [images])
        read_features = frozen.reader(frozen.cache_at(size), "The teacher's features")
        read_maps = frozen.reader(frozen.siglip_cache_at(size, finder.siglip), "SigLIP's features")

        def in_row(row: int) -> tuple[float, list[list[Any]]]:
            record = labels[row]
            paths = [labels.path(row)]
            features = Features.unpacked(read_features(paths).to(device), self.detector.needs_thumbnails)
            score, boxes = finder(record.labels[0], features, read_maps(paths).to(device))
            sides = np.tile(record_size(labels.root, record), 2)
            return score, [[label, *(corners.numpy() * sides).tolist()] for label, corners in boxes]

        found = dict(zip(rows, shared_map(in_row, rows, "Pseudo-boxes"), strict=True))
        rows_by_label = defaultdict(list)
        for row in sorted(found, key=lambda row: -found[row][0]):
            rows_by_label[labels[row].labels[0]].append(row)
        kept = [row for ranked in rows_by_label.values() for row in ranked[: round(KEPT_SHARE * len(ranked))]]
        say(f"The teacher has drawn pseudo-boxes in {len(kept):,} images of {len(rows_by_label):,} label-only classes.")
        return {row: found[row][1] for row in kept}

    def _finder(self, labels: list[str], student: DetectorSpec, text_model: str, dictionary: Dictionary) -> _Finder:
        device = self.detector.head.device
        classes = [*student.box_classes, *labels]
        prompts = dictionary.prompts(student.tree.build(), [student.nodes[label] for label in classes])
        names = NameSpec.without_classes(text_model, student.tree).model_copy(update={"prompts": prompts})
        encoders = NameEncoders.of(names, None, dictionary.cache, device)
        text_vectors = dict(zip(classes, encoders.text_vectors.to(device).float(), strict=True))
        siglip = encoders.image_encoder(device, self.dtype)
        return _Finder(self.detector, self.spec, siglip, text_vectors, student.box_classes)


def _rows_to_box(labels: Records, spec: DetectorSpec) -> list[int]:
    """The images whose class lies below no class with boxes. The others are boxed well already."""
    tree = spec.tree.build()
    box_nodes = {spec.nodes[label] for label in spec.box_classes}
    classes = {label for label in labels.label_classes() if box_nodes.isdisjoint(tree.path(spec.nodes[label]))}
    return [row for row, record in enumerate(labels) if record.labels[0] in classes]


class _Finder:
    """Finds the objects of one image.

    Args:
        detector: The teacher, in its form for inference.
        spec: The teacher's.
        siglip: The image encoder.
        text_vectors: One for each label, and for each of the `box_classes`.
        box_classes: Those of the new run. Their objects are boxed too, or they would be learnt as background.
    """

    def __init__(
        self,
        detector: Detector,
        spec: DetectorSpec,
        siglip: SiglipImages,
        text_vectors: Mapping[str, Tensor],
        box_classes: Sequence[str],
    ) -> None:
        self.detector = detector
        self.siglip = siglip
        self._text_vectors = text_vectors
        self._rivals = torch.stack([text_vectors[label] for label in box_classes])
        self._known_classes = [label for label in box_classes if label in spec.box_classes]
        if not self._known_classes:
            raise UserError("model.teacher knows none of the classes that have boxes. Name a run on the same data.")
        scorer = ClassScorer(detector.head, [spec.nodes[label] for label in self._known_classes])
        threshold = spec.threshold or default_threshold(detector.head)
        self._options = Options(threshold, "objects", SAME_OBJECT_IOU, scorer, clip=True)

    @torch.no_grad()
    def __call__(self, label: str, features: Features, siglip_maps: Tensor) -> tuple[float, list[tuple[str, Tensor]]]:
        """The score of the label's box, and all boxes with their classes."""
        head = self.detector.head
        first_stage = self.detector.from_features(features)
        own = head.finish(first_stage)
        own_boxes = ScoredBoxes(final_boxes(own, head), own.objectness)
        general = general_boxes(self.detector, features, first_stage, own_boxes)

        texts = torch.cat([self._text_vectors[label][None], self._rivals])
        cosines = self.siglip.embed_means(box_means(siglip_maps, general.boxes))[0] @ texts.T
        scores = general.scores[0] * (SCALE * cosines).softmax(1)[:, 0] * (COSINE_WEIGHT * cosines[:, 0]).exp()
        best = general.boxes[0, scores.argmax()].cpu()

        (others,) = postprocess(own, head, self._options)
        is_apart = box_iou(others.boxes, best[None])[:, 0] < SAME_OBJECT_IOU
        other_labels = [self._known_classes[index] for index in others.classes[is_apart]]
        return float(scores.max()), [(label, best), *zip(other_labels, others.boxes[is_apart], strict=True)]
