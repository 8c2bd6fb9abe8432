"""The model specs of the detector and of the classifier: what they draw from their data, and checkpoints keep."""

import os
from collections.abc import Collection
from typing import Literal, Self

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.checkpoints.spec import Spec
from espalier.errors import UserError
from espalier.vision.transforms import Fit
from yolo9000.models.neck import NeckSettings
from yolo9000.wordtree import WordTree

Design = Literal["darknet", "voting", "anchor_free"]  # an `AnchorHead`, a `VotingHead` or an `AnchorFreeHead`


class StoredTree(Spec):
    ids: list[str]
    parents: list[int]
    names: list[str]

    @classmethod
    def of(cls, tree: WordTree) -> Self:
        return cls(ids=tree.ids, parents=tree.parents.tolist(), names=tree.names)

    def build(self) -> WordTree:
        return WordTree(self.ids, self.parents, self.names)


class NameSpec(Spec):
    """The classes that a text-image model tells apart: the name-only ones, and the trained ones as their rivals."""

    text_model: str
    tree: StoredTree  # it starts with the nodes of the detector's own
    nodes: list[int]
    prompts: list[list[str]]  # for each of those nodes
    by_synset: dict[str, int]  # the nodes that darknet's map gives to COCO's classes

    @classmethod
    def without_classes(cls, text_model: str, tree: StoredTree) -> Self:
        source = os.path.abspath(text_model) if os.path.isdir(text_model) else text_model
        return cls(text_model=source, tree=tree, nodes=[], prompts=[], by_synset={})

    def name_only(self, trained_labels: Collection[int]) -> list[int]:
        return sorted(set(self.nodes) - set(trained_labels))


class TreeSpec(Spec):
    """What both specs have."""

    tree: StoredTree
    nodes: dict[str, int]  # of each label of the data
    untrained_labels: list[str]  # those that only validation or test images had
    size: int  # the side of the input that it was scored at
    fit: Fit | Literal["darknet"]  # how an image is resized to that. "darknet" is darknet's own letterbox
    canvas: list[int] | None  # the width and height that a darknet .cfg states

    @property
    def trained_labels(self) -> list[int]:
        """The nodes of the labels that training images had."""
        untrained = set(self.untrained_labels)
        return sorted({node for label, node in self.nodes.items() if label not in untrained})


class ClassifierSpec(TreeSpec):
    """A classifier needs no more."""


class DetectorSpec(TreeSpec):
    box_classes: list[str]  # the labels that had boxes in training
    category_ids: dict[str, str]  # COCO's id of each class, for its result files
    anchors: list[list[float]]  # widths and heights, in pixels of the input
    neck: NeckSettings | None
    design: Design
    reach: int  # of a head with anchors, in cells
    threshold: float | None = None  # on the score: the one that validated best
    names: NameSpec | None = None  # if the tree has name-only classes


def spec_of(checkpoint: Checkpoint) -> ClassifierSpec | DetectorSpec:
    """For a checkpoint that may be of either kind. The method's name cannot tell, since users may subclass ours."""
    if "tree" not in checkpoint.spec:
        raise UserError(f"The checkpoint's method is {checkpoint.method}, which has no tree.")
    if "anchors" in checkpoint.spec:
        return DetectorSpec.from_state_dict(checkpoint.spec)
    return ClassifierSpec.from_state_dict(checkpoint.spec)
