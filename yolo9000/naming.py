"""What users are told about a picture: one box an object, each with a label and its path."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from PIL import Image
from pydantic import ConfigDict, PositiveInt
from torch import Tensor
from torchvision.ops import batched_nms, nms

from espalier.drawing import Mark, draw_marks
from espalier.errors import UserError
from espalier.pictures import Picture
from espalier.placement import Placement
from espalier.settings import Fraction, Settings
from yolo9000.decoding import ClassScorer, Passing, Paths, descend, find_candidates
from yolo9000.head import WordTreeHead
from yolo9000.wordtree import WordTree

DRAWN_LEVELS = 3  # of a path; WordNet's upper levels would cover the picture
Object = dict[str, Any]


class NamingSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    threshold: Fraction
    tree_threshold: Fraction
    nms_iou: Fraction
    nms: Literal["objects", "classes"] | None
    leaves: bool
    depth: PositiveInt | None
    classes: list[str] | str | None


class ObjectNamer:
    def __init__(self, head: WordTreeHead, label_nodes: Mapping[str, int], settings: NamingSettings) -> None:
        if sum(map(bool, (settings.leaves, settings.depth, settings.classes))) > 1:
            raise UserError("Choose one of leaves, depth and classes. A result format sets classes.")
        if settings.nms == "classes" and (settings.leaves or settings.depth):
            raise UserError("nms=classes scores classes, and does not descend. Leave out leaves and depth.")
        self.head, self.settings, self.scorer = head, settings, None
        is_flat = head.softmax.depth == 1
        self.by_class = settings.nms == "classes" or (settings.nms is None and is_flat and not settings.classes)
        if self.by_class and not settings.classes:
            self.scorer = ClassScorer(head, sorted(set(label_nodes.values())))
        if classes := settings.classes:
            names = [classes] if isinstance(classes, str) else classes
            nodes = [label_nodes[name] if name in label_nodes else head.tree.find(name) for name in names]
            self.scorer = ClassScorer(head, nodes)
            self.class_depths = torch.from_numpy(head.tree.depths[nodes]).to(head.anchors.device)

    def __call__(
        self, features: Tensor, placements: Sequence[Placement], sizes: Sequence[tuple[int, int]]
    ) -> list[list[Object]]:
        """The objects of each picture, most object-like first."""
        settings = self.settings
        candidates = find_candidates(self.head, features, settings.threshold)
        if self.by_class and self.scorer:
            candidates, paths = self._one_box_a_class(self.scorer, candidates)
        else:
            candidates, paths = self._one_box_an_object(candidates)

        found: list[list[Object]] = [[] for _ in sizes]
        columns = (candidates.images, candidates.objectness, self.head.confidence(candidates.objectness), *paths)
        rows = zip(candidates.corners.cpu().numpy(), *(column.tolist() for column in columns), strict=True)
        for corners, image, objectness, confidence, nodes, probabilities in rows:
            x1, y1, x2, y2 = box = placements[image].to_picture(corners, sizes[image])[0].round(1).tolist()
            if x2 > x1 and y2 > y1:  # else it lies in a letterbox's margin
                found[image].append(self._describe(box, objectness, confidence, nodes, probabilities))
        return found

    def _one_box_an_object(self, candidates: Passing) -> tuple[Passing, Paths]:
        """NMS ignores classes, or one animal would be both a "dog" and a "terrier"."""
        settings, apart = self.settings, candidates.corners.clamp(0, 1) + 2 * candidates.images[:, None]
        candidates = candidates.take(nms(apart, candidates.objectness, settings.nms_iou))
        if self.scorer:
            return self._choose_among_classes(self.scorer, candidates)
        floor = -1 if settings.leaves or settings.depth else settings.tree_threshold
        return candidates, descend(self.head, candidates, floor, settings.depth)

    def _one_box_a_class(self, scorer: ClassScorer, candidates: Passing) -> tuple[Passing, Paths]:
        """As darknet treats a flat model: every class whose score passes, with NMS within each."""
        scores = scorer(candidates) * self.head.confidence(candidates.objectness)[:, None]
        boxes, classes = (scores > self.settings.threshold).nonzero().T
        groups = candidates.images[boxes] * scores.shape[1] + classes
        kept = batched_nms(
            candidates.corners[boxes].double(), scores[boxes, classes].double(), groups, self.settings.nms_iou
        )
        candidates = candidates.take(boxes[kept])
        return candidates, scorer.paths(candidates, classes[kept])

    def _choose_among_classes(self, scorer: ClassScorer, candidates: Passing) -> tuple[Passing, Paths]:
        """The deepest listed class that the model is sure of, or else the likeliest. Other objects are dropped."""
        probabilities = scorer(candidates)
        is_likely = probabilities * self.head.confidence(candidates.objectness)[:, None] > self.settings.threshold
        merit = probabilities + self.class_depths * (probabilities > self.settings.tree_threshold)
        kept = is_likely.any(1)
        candidates = candidates.take(kept)
        return candidates, scorer.paths(candidates, (merit * is_likely)[kept].argmax(1))

    def _describe(
        self, box: list[float], objectness: float, confidence: float, nodes: list[int], probabilities: list[float]
    ) -> Object:
        path = describe_path(self.head.tree, nodes, probabilities)
        score = round(confidence * probabilities[len(path) - 1], 4)
        return path[-1] | {"objectness": round(objectness, 4), "score": score, "box": box, "path": path}


def describe_path(tree: WordTree, nodes: Sequence[int], probabilities: Sequence[float]) -> list[Object]:
    return [
        {"label": tree.names[node], "id": tree.ids[node], "probability": round(probability, 4)}
        for node, probability in zip(nodes, probabilities, strict=True)
        if node >= 0
    ]


def caption(path: Sequence[Object]) -> str:
    return " > ".join(f"{step['label']} {step['probability']:.0%}" for step in path[-DRAWN_LEVELS:])


def draw_objects(picture: Picture, objects: Sequence[Object]) -> Image.Image:
    def lines(found: Object) -> list[str]:
        return [f"{found['label']} {found['score']:.2f}", *[caption(found["path"])] * (len(found["path"]) > 1)]

    return draw_marks(picture, [Mark(found["box"], found["label"], lines(found)) for found in objects])
