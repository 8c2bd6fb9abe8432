"""From the settings that users type to the options of `postprocess`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import torch
from pydantic import ConfigDict, PositiveInt

from espalier.errors import UserError, some_of
from espalier.settings.validation import AddedClasses, Fraction, InputSize, Settings, Text
from yolo9000.decoding import ALWAYS_DESCEND, ClassScorer
from yolo9000.models.head import TreeHead
from yolo9000.postprocess import Options
from yolo9000.wordtree import WordTree

# The default threshold is the score of a box with this objectness. Label-only images raise theirs to just 0.3.
FAINT_OBJECTNESS = 0.25
UNSURE_PROBABILITY = 0.6  # of that box's label in a tree, where descent goes on until P(child) falls to a half
FEWEST_AUTO_DETECTIONS = 300
DETECTIONS_PER_OBJECT = 3
NO_TREE_TO_DESCEND = "this model's classes have no tree to descend"


class EvaluationSettings(Settings):
    """Those under `model.evaluation`."""

    threshold: Fraction
    nms_iou: Fraction
    max_detections: PositiveInt | Literal["auto"]


class DetectorSettings(Settings):
    """`configs/predictor/yolo9000.yaml` explains each."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    size: InputSize | None
    threshold: Fraction | None
    tree_threshold: Fraction
    nms_iou: Fraction
    nms: Literal["objects", "classes"] | None
    max_detections: PositiveInt | None
    as_eval: bool
    leaves: bool
    depth: PositiveInt | None
    classes: list[str] | str | None
    add_classes: AddedClasses | None
    text_model: Text | None


class DataLabels(NamedTuple):
    """What a model knows of the data that it was trained with."""

    nodes: Mapping[str, int]
    untrained: Collection[str] = ()  # only validation or test images had these
    with_boxes: Sequence[str] = ()
    threshold: float | None = None  # the one that did best on the validation images
    name_only: Sequence[int] = ()  # nodes


def evaluation_options(
    settings: EvaluationSettings, head: TreeHead, nodes: Sequence[int], most_objects: int = 0
) -> Options:
    """For scoring the classes that have these nodes, in data whose most crowded image has `most_objects`."""
    max_detections = settings.max_detections
    if max_detections == "auto":
        max_detections = max(FEWEST_AUTO_DETECTIONS, DETECTIONS_PER_OBJECT * most_objects)
    options = Options(
        threshold=settings.threshold,
        nms="classes",
        nms_iou=settings.nms_iou,
        classes=ClassScorer(head, nodes),
        max_detections=max_detections,
    )
    return _with_rules_of_eval(options)


def prediction_options(settings: DetectorSettings, head: TreeHead, labels: DataLabels) -> Options:
    """Fill in the defaults that depend on the model, and refuse settings that contradict each other."""
    if sum(map(bool, (settings.leaves, settings.depth, settings.classes))) > 1:
        raise UserError("Choose one of leaves, depth and classes. A result format sets classes.")
    always_descends = settings.leaves or settings.depth is not None
    if always_descends and (settings.nms == "classes" or settings.as_eval):
        cause = "as_eval=true" if settings.as_eval else "nms=classes"
        raise UserError(f"{cause} scores classes, and does not descend. Leave out leaves and depth.")

    nms = settings.nms or _default_nms(settings, head)
    nodes = _class_nodes(settings, nms, head.tree, labels)
    usual_threshold = labels.threshold or default_threshold(head)
    options = Options(
        threshold=usual_threshold if settings.threshold is None else settings.threshold,
        nms=nms,
        nms_iou=settings.nms_iou,
        classes=None if nodes is None else ClassScorer(head, nodes),
        tree_threshold=ALWAYS_DESCEND if always_descends else settings.tree_threshold,
        depth=settings.depth,
        max_detections=settings.max_detections,
    )
    return _with_rules_of_eval(options) if settings.as_eval else options


def unused_settings(options: Options, tree: WordTree) -> dict[str, str]:
    """The settings that have no effect beside the others, each with the reason."""
    if tree.is_flat:
        return {"tree_threshold": NO_TREE_TO_DESCEND}
    if options.nms == "classes":
        return {"tree_threshold": "nms=classes, which a result format and as_eval set too, does not descend the tree"}
    if options.tree_threshold == ALWAYS_DESCEND:
        return {"tree_threshold": "leaves and depth descend whatever the probability"}
    return {}


def default_threshold(head: TreeHead) -> float:
    """Where validation has chosen none. A square root lifts the scores of all boxes, and a tree lowers them."""
    confidence = head.confidence(torch.tensor(FAINT_OBJECTNESS)).item()
    return confidence if head.trained_tree.is_flat else confidence * UNSURE_PROBABILITY


def _with_rules_of_eval(options: Options) -> Options:
    return replace(options, clip=True, min_objectness=options.threshold)


def _default_nms(settings: DetectorSettings, head: TreeHead) -> Literal["objects", "classes"]:
    """Without a tree, a detector behaves as it does in darknet."""
    descends = not head.tree.is_flat and (settings.leaves or settings.depth)
    if settings.as_eval or (head.trained_tree.is_flat and not settings.classes and not descends):
        return "classes"
    return "objects"


def _class_nodes(settings: DetectorSettings, nms: str, tree: WordTree, labels: DataLabels) -> list[int] | None:
    """The nodes of the classes to score. None means that boxes descend the tree instead."""
    if settings.classes is not None:
        names = [settings.classes] if isinstance(settings.classes, str) else settings.classes
        return _listed_nodes(names, tree, labels)
    if settings.as_eval and labels.with_boxes:
        return [*(labels.nodes[name] for name in labels.with_boxes), *labels.name_only]
    if nms == "classes":
        return sorted({*labels.nodes.values(), *labels.name_only})
    return None


def _listed_nodes(names: list[str], tree: WordTree, labels: DataLabels) -> list[int]:
    """A node was trained if some training image had its label, or a label below it. Other nodes are refused."""
    if not any(names):
        raise UserError("classes names no class. List some, as in classes=[dog,cat], or leave it out to get all.")
    nodes = [labels.nodes[name] if name in labels.nodes else tree.find(name) for name in names]
    trained_labels = [node for label, node in labels.nodes.items() if label not in labels.untrained]
    trained_nodes = set(tree.paths[[*trained_labels, *labels.name_only]].ravel().tolist())
    if untrained := [name for name, node in zip(names, nodes, strict=True) if node not in trained_nodes]:
        raise UserError(
            f"classes: the model cannot find {some_of(untrained)}. Its tree has the name, but no training image had "
            "that label or one below it. Name a broader class, train with images of it, or add it with add_classes."
        )
    return nodes
