"""What a predictor says of an image. These are plain dicts, as `predictions.json` holds them."""

from typing import Any, NotRequired, TypedDict


class Label(TypedDict):
    """A node of the class tree."""

    label: str
    id: str
    probability: float


class Cause(TypedDict):
    """Another box, which has moved an object's score."""

    label: str
    box: list[float]
    relation: str  # where it lies: it completes "this box is ... the object"
    effect: float  # the object's score, less what it would score without this box


class Explanation(TypedDict):
    score_before: float  # the detector's, from 0 to 1
    causes: list[Cause]  # the strongest first


class DetectedObject(TypedDict):
    label: str
    score: float
    box: list[float]  # x1, y1, x2, y2, in pixels of the image
    # From YOLO9000:
    id: NotRequired[str]
    probability: NotRequired[float]  # of the label, given that the box holds an object
    objectness: NotRequired[float]
    path: NotRequired[list[Label]]  # from the tree's root down to the label
    # From a rescorer, under explain=true, if it has changed the score:
    explanation: NotRequired[Explanation]


class Tag(TypedDict):
    tag: str
    score: float
    given: bool  # the image had it already
    doubt: NotRequired[str]  # why a given tag is unlikely


class Prediction(TypedDict, total=False):
    """Each method fills its own keys. A method of the user's may add others."""

    image: str  # the file, where the source was a folder or came from the command line
    error: str  # why that file has no prediction
    width: int
    height: int
    # From a detector:
    objects: list[DetectedObject]
    # From a tagger:
    tags: list[Tag]
    explanation: dict[str, Any]
    # From a classifier:
    label: str
    id: str
    probability: float
    path: list[Label]
    classes: list[Label]  # the likeliest
