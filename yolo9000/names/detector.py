"""A trained detector with name-only classes. `head` explains its two kinds of box."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from espalier.backbones.pooling import box_means
from espalier.loading.inputs import Features
from yolo9000.models.detector import Detector
from yolo9000.models.head import Embeddings, HeadOutput
from yolo9000.models.network import TreeNetwork
from yolo9000.names.encoders import NameEncoders
from yolo9000.names.head import NamedHead
from yolo9000.names.proposals import general_boxes
from yolo9000.names.regions import ScoredBoxes
from yolo9000.postprocess import final_boxes
from yolo9000.specs import NameSpec


@dataclass(frozen=True)
class NamedOutput(HeadOutput):
    """The own boxes come first, and then the general ones. Class probabilities are computed on demand."""

    probabilities_at: Callable[[Tensor, Tensor], Tensor]
    own_count: int

    def embeddings_at(self, images: Tensor, boxes: Tensor) -> Embeddings:
        return Embeddings(self.probabilities_at(images, boxes), torch.zeros_like(boxes), boxes >= self.own_count)


class NamedDetector(TreeNetwork[NamedHead]):
    """It cannot be trained.

    Args:
        detector: In its form for inference.
        trained_labels: The nodes of the labels that it was trained on.
        names: Its larger tree.
        encoders: For those names.
    """

    def __init__(
        self, detector: Detector, trained_labels: Sequence[int], names: NameSpec, encoders: NameEncoders
    ) -> None:
        super().__init__(detector.backbone, NamedHead(detector.head, trained_labels, names, encoders.text_vectors))
        self.detector = detector
        dtype = next(detector.backbone.parameters()).dtype
        self.siglip = encoders.image_encoder(self.head.device, dtype)

    @property
    def cell(self) -> int:
        return self.detector.cell

    def forward(self, images: Tensor) -> NamedOutput:
        return self.detect(self.detector.features(images), self.siglip.maps(images))

    def detect(self, features: Features, siglip_maps: Tensor) -> NamedOutput:
        first_stage = self.detector.from_features(features)
        own = self.detector.head.finish(first_stage)
        own_boxes = final_boxes(own, self.detector.head)

        general = general_boxes(self.detector, features, first_stage, ScoredBoxes(own_boxes, own.objectness))
        outcomes = self.head.novel_outcomes(self.siglip.embed_means(box_means(siglip_maps, general.boxes)))
        confidence = general.scores * outcomes.sum(2)
        return NamedOutput(
            boxes=torch.cat([own_boxes, general.boxes], dim=1),
            objectness=torch.cat([own.objectness, confidence ** (1 / self.head.objectness_power)], dim=1),
            embeddings=own.embeddings,
            probabilities_at=partial(self._probabilities, own, own_boxes, siglip_maps, outcomes),
            own_count=own_boxes.shape[1],
        )

    def _probabilities(
        self, own: HeadOutput, own_boxes: Tensor, siglip_maps: Tensor, outcomes: Tensor, images: Tensor, boxes: Tensor
    ) -> Tensor:
        """P(node), (M, N), of the boxes that `images` and `boxes` index."""
        own_count = own_boxes.shape[1]
        own_indices = boxes.clamp(max=own_count - 1)

        def box_vectors() -> Tensor:
            return self.siglip.embed_means(box_means(siglip_maps, own_boxes)[images, own_indices])

        as_own = self.head.own_probabilities(own.embeddings_at(images, own_indices), box_vectors)
        as_general = self.head.general_probabilities(outcomes[images, (boxes - own_count).clamp(min=0)])
        return as_own.where((boxes < own_count)[:, None], as_general)
