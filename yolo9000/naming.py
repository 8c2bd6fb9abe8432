"""What users are told about an image: one box an object, each with a label and its path."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import torch
from PIL import Image
from pydantic import ConfigDict, PositiveInt
from torch import Tensor
from torchvision.ops import batched_nms, nms

from espalier.errors import UserError, some_of
from espalier.settings.validation import Fraction, Settings
from espalier.vision.drawing import Mark, draw_marks
from espalier.vision.images import DecodedImage
from espalier.vision.transforms import ResizeTransform
from yolo9000.decoding import ClassScorer, Passing, Paths, descend, find_able_to_score
from yolo9000.models.head import WordTreeHead
from yolo9000.wordtree import WordTree

DRAWN_LEVELS = 3  # of a path; WordNet's upper levels would cover the image
# The default threshold is the score of a box with this objectness. Label-only images raise theirs to just 0.3.
FAINT_OBJECTNESS = 0.25
UNSURE_PROBABILITY = 0.6  # of that box's label in a tree, where descent goes on until P(child) falls to a half
FLAT_TREE = "this model's classes have no tree to descend"
Object = Any


class NamingSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    threshold: Fraction | None
    tree_threshold: Fraction
    nms_iou: Fraction
    nms: Literal["objects", "classes"] | None
    leaves: bool
    depth: PositiveInt | None
    classes: list[str] | str | None


class ObjectNamer:
    def __init__(
        self,
        head: WordTreeHead,
        label_nodes: Mapping[str, int],
        settings: NamingSettings,
        untrained_labels: Collection[str] = (),
    ) -> None:
        """`untrained_labels` are those of `label_nodes` that only validation or test images had."""
        if sum(map(bool, (settings.leaves, settings.depth, settings.classes))) > 1:
            raise UserError("Choose one of leaves, depth and classes. A result format sets classes.")
        if settings.nms == "classes" and (settings.leaves or settings.depth):
            raise UserError("nms=classes scores classes, and does not descend. Leave out leaves and depth.")
        self.head = head
        self.settings = settings
        self.threshold = default_threshold(head) if settings.threshold is None else settings.threshold
        self.is_flat = head.softmax.depth == 1
        self.by_class = settings.nms == "classes" or (settings.nms is None and self.is_flat and not settings.classes)
        self.scorer: ClassScorer | None = None
        if settings.classes is not None:
            nodes = _listed_nodes(head.tree, settings.classes, label_nodes, untrained_labels)
            self.scorer = ClassScorer(head, nodes)
            self.class_depths = torch.from_numpy(head.tree.depths[nodes]).to(head.anchors.device)
        elif self.by_class:
            self.scorer = ClassScorer(head, sorted(set(label_nodes.values())))

    def unused_options(self) -> dict[str, str]:
        if self.is_flat:
            return {"tree_threshold": FLAT_TREE}
        if self.by_class:
            return {"tree_threshold": "nms=classes, which a result format sets too, does not descend the tree"}
        if self.settings.leaves or self.settings.depth:
            return {"tree_threshold": "leaves and depth descend whatever the probability"}
        return {}

    def __call__(
        self, features: Tensor, transforms: Sequence[ResizeTransform], sizes: Sequence[tuple[int, int]]
    ) -> list[list[Object]]:
        """The objects of each image whose score reaches the threshold, in the order in which NMS took them."""
        candidates = find_able_to_score(self.head, features, self.threshold)
        if self.by_class and self.scorer:
            candidates, paths = self._one_box_a_class(self.scorer, candidates)
        else:
            candidates, paths = self._one_box_an_object(candidates)

        found: list[list[Object]] = [[] for _ in sizes]
        columns = (candidates.images, candidates.objectness, self.head.confidence(candidates.objectness), *paths)
        rows = zip(candidates.corners.cpu().numpy(), *(column.tolist() for column in columns), strict=True)
        for corners, image, objectness, confidence, nodes, probabilities in rows:
            x1, y1, x2, y2 = box = transforms[image].to_image(corners, sizes[image])[0].round(1).tolist()
            is_in_image = x2 > x1 and y2 > y1  # else it lies in a letterbox's margin
            described = self._describe(box, objectness, confidence, nodes, probabilities)
            if is_in_image and described["score"] >= self.threshold:
                found[image].append(described)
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
        boxes, classes = (scores > self.threshold).nonzero().T
        groups = candidates.images[boxes] * scores.shape[1] + classes
        kept = batched_nms(
            candidates.corners[boxes].double(), scores[boxes, classes].double(), groups, self.settings.nms_iou
        )
        candidates = candidates.take(boxes[kept])
        return candidates, scorer.paths(candidates, classes[kept])

    def _choose_among_classes(self, scorer: ClassScorer, candidates: Passing) -> tuple[Passing, Paths]:
        """The deepest listed class that the model is sure of, or else the likeliest. Other objects are dropped."""
        probabilities = scorer(candidates)
        is_likely = probabilities * self.head.confidence(candidates.objectness)[:, None] > self.threshold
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


def default_threshold(head: WordTreeHead) -> float:
    """It follows the model, because a square root lifts the scores of all boxes and a tree lowers them."""
    confidence = head.confidence(torch.tensor(FAINT_OBJECTNESS)).item()
    return confidence if head.softmax.depth == 1 else confidence * UNSURE_PROBABILITY


def _listed_nodes(
    tree: WordTree, classes: list[str] | str, label_nodes: Mapping[str, int], untrained_labels: Collection[str]
) -> list[int]:
    """A node was trained if some training image had its label, or a label below it."""
    names = [classes] if isinstance(classes, str) else classes
    if not any(names):
        raise UserError("classes names no class. List some, as in classes=[dog,cat], or leave it out to get all.")
    nodes = [label_nodes[name] if name in label_nodes else tree.find(name) for name in names]
    trained_labels = [node for label, node in label_nodes.items() if label not in untrained_labels]
    trained = set(tree.paths[trained_labels].ravel().tolist())
    if untrained := [name for name, node in zip(names, nodes, strict=True) if node not in trained]:
        raise UserError(
            f"classes: the model cannot find {some_of(untrained)}. Its tree has the name, but no training image had "
            "that label or one below it. Name a broader class, or train with images of it."
        )
    return nodes


def describe_path(tree: WordTree, nodes: Sequence[int], probabilities: Sequence[float]) -> list[Object]:
    return [
        {"label": tree.names[node], "id": tree.ids[node], "probability": round(probability, 4)}
        for node, probability in zip(nodes, probabilities, strict=True)
        if node >= 0
    ]


def caption(path: Sequence[Object]) -> str:
    return " > ".join(f"{step['label']} {step['probability']:.0%}" for step in path[-DRAWN_LEVELS:])


def draw_objects(image: DecodedImage, objects: Sequence[Object]) -> Image.Image:
    def lines(found: Object) -> list[str]:
        return [f"{found['label']} {found['score']:.2f}", *[caption(found["path"])] * (len(found["path"]) > 1)]

    return draw_marks(image, [Mark(found["box"], found["label"], lines(found)) for found in objects])
