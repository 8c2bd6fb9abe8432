"""The data as each kind of datamodule presents it to a method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from espalier.records import Candidates, Protocol, Records, Splits
from espalier.vision.transforms import Fit

Split = Literal["val", "test"]


@dataclass(frozen=True)
class DetectionData:
    """The data of YOLO9000: images with boxes, and label-only images. Its classifier has only the second kind."""

    boxes: Splits
    labels: Splits  # each image has one label; those for validation and test may have boxes too
    classes: tuple[str, ...]  # what the class indices of a batch refer to
    tree_file: Path | None  # a hierarchy that came with the data
    train_size: int  # the typical side of a training input
    size: int  # the side of an input for evaluation and prediction
    fit: Fit
    root: Path | None = None  # the folder that `data.root` names
    protocol: Protocol = "coco"
    supercategories: Mapping[str, str] = field(default_factory=dict)  # COCO's parent of each class
    category_ids: Mapping[str, str] = field(default_factory=dict)  # COCO's id of each class, for its result files
    settings_that_need_pixels: Sequence[str] = ()  # their keys. They cannot be applied to cached feature maps
    size_is_chosen: bool = False  # from the boxes. A checkpoint that is scored or resumed then keeps its own size
    window: float = 1  # the side of a training window, as a share of `size`


@dataclass(frozen=True)
class BoxData:
    """Images with boxes. Rescorers are fitted on `splits.val`, which no detector has trained on."""

    splits: Splits
    classes: tuple[str, ...]  # what the class indices of candidates refer to
    protocol: Protocol
    category_ids: dict[str, str] = field(default_factory=dict)  # COCO's id of each class, for its result files
    given: dict[Split, list[Candidates]] = field(default_factory=dict)  # the results of each other detector
    ids_are_names: bool = True  # whether those call each image by its file's name


@dataclass(frozen=True)
class ScoredResults:
    """Another detector's results, with the ground truth of all splits that they cover."""

    records: Records
    detections: Candidates
    classes: Sequence[str]
    protocol: Protocol
    supercategories: Mapping[str, str]


@dataclass(frozen=True)
class TagData:
    """Images that each have at least one tag."""

    splits: Splits
    tags: tuple[str, ...]  # of the training and validation images
    size: int  # the side of a network's input
    spellings: Mapping[str, str] = field(default_factory=dict)  # how the user most often wrote each plain tag
    lineages: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of each tag that lies below another
