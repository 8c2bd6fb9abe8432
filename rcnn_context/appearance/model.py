"""The fitted appearance model. It moves an image's boxes onto their objects, and then gives cues for their scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from espalier.io.console import progress
from espalier.records import Detections
from espalier.vision.boxes import iou_matrix
from rcnn_context.appearance.cues import BoxParts, Probes
from rcnn_context.appearance.ridge import apply_ridge
from rcnn_context.confidence import Confidence
from rcnn_context.feature_maps import MappedImage
from rcnn_context.features import MAX_NEIGHBOURS, MIN_VOTING_IOU
from rcnn_context.rescorer import Cued
from rcnn_context.state import State

OTHER_CLASS_VOTE = 0.3  # the weight of a vote from a box of another class
VOTE_SCALE = 5  # brings the votes' moves to the spread of the other cues, so that the ridge treats them alike
MAX_MOVE = 0.4  # of an edge, as a share of the box. Below a half, no box can turn inside out


@dataclass(frozen=True)
class Appearance:
    confidence: Confidence
    probes: Probes
    edges: Tensor  # the weights of a ridge regression from `move_cues` to the moves of the four edges

    def __call__(self, detections: Detections, image: MappedImage) -> tuple[np.ndarray, np.ndarray]:
        """The moved boxes (N, 4) of one image, and their cues (N, K)."""
        moves = apply_ridge(self.edges, move_cues(detections, image, self.probes, self.confidence)).numpy()
        boxes = moved(detections.boxes, moves, np.array(image.size))
        cues = _parts(detections._replace(boxes=boxes), image, self.probes).score_cues()
        return boxes, np.column_stack([cues.numpy(), np.abs(moves).mean(1)])

    def state_dict(self) -> State:
        return {"confidence": self.confidence.state_dict(), "probes": self.probes._asdict(), "edges": self.edges}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls(Confidence.from_state_dict(state["confidence"]), Probes(**state["probes"]), state["edges"])


def look_at_all(cued: Cued, look: Callable[[int], tuple[np.ndarray, np.ndarray]]) -> Cued:
    """Add what `Appearance` gives for each image. `look` takes the image's index, and no empty image is opened."""
    rows = np.unique(cued.candidates.images).tolist()
    boxes, cues = zip(*map(look, progress(rows, "Looking at the boxes", unit="image")), strict=True)
    return Cued(cued.candidates._replace(boxes=np.vstack(boxes)), np.hstack([cued.cues, np.vstack(cues)]))


def move_cues(detections: Detections, image: MappedImage, probes: Probes, confidence: Confidence) -> Tensor:
    """(N, K) Where the image and the votes of overlapping boxes put the edges. A sure box may heed them less."""
    confidences = confidence(detections.scores)
    votes = edge_moves(detections.boxes, _voted_boxes(detections._replace(scores=confidences)))
    cues = np.hstack([_parts(detections, image, probes).edge_cues().numpy(), VOTE_SCALE * votes])
    return torch.from_numpy(np.hstack([cues, cues * confidences[:, None]])).float()


def edge_moves(boxes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(N, 4) The moves that turn boxes into their targets, in widths and heights of the boxes."""
    return ((targets - boxes) / _sides(boxes).clip(min=1)).clip(-MAX_MOVE, MAX_MOVE)


def moved(boxes: np.ndarray, moves: np.ndarray, image_sizes: np.ndarray) -> np.ndarray:
    """`image_sizes` is (2,) or (N, 2). The boxes end up inside their images."""
    return (boxes + moves.clip(-MAX_MOVE, MAX_MOVE) * _sides(boxes)).clip(0, np.tile(image_sizes, 2))


def as_fractions(boxes: np.ndarray, image: MappedImage) -> Tensor:
    return torch.from_numpy(boxes / np.tile(image.size, 2)).float().clamp(0, 1)


def _parts(detections: Detections, image: MappedImage, probes: Probes) -> BoxParts:
    classes = torch.from_numpy(detections.classes)
    return BoxParts.of(image.feature_map, as_fractions(detections.boxes, image), classes, probes)


def _voted_boxes(detections: Detections) -> np.ndarray:
    """Each box as the mean of the boxes that overlap it, weighted by their confidence and their overlap."""
    boxes, confidences, classes = detections
    voters = slice(MAX_NEIGHBOURS)
    ious = iou_matrix(boxes, boxes[voters])
    votes = np.where(ious > MIN_VOTING_IOU, ious**2, 0) * confidences[voters]
    votes *= np.where(classes[:, None] == classes[voters], 1, OTHER_CLASS_VOTE)
    own_vote = 1e-9  # keeps a box that has no voter
    return (votes @ boxes[voters] + own_vote * boxes) / (votes.sum(1, keepdims=True) + own_vote)


def _sides(boxes: np.ndarray) -> np.ndarray:
    return np.tile(boxes[:, 2:] - boxes[:, :2], 2)
