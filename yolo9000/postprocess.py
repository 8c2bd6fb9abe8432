"""From a head's output to detections. Evaluation, `predict` and the report all come through `postprocess`.

A box scores confidence x P(class), where the confidence is a power of its objectness. Classes are computed only for
the candidates: the boxes whose score could pass the threshold.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torchvision.ops import batched_nms, nms

from yolo9000.decoding import ALWAYS_DESCEND, ClassScorer, Paths, descend
from yolo9000.models.head import Embeddings, HeadOutput, TreeHead, take_boxes
from yolo9000.models.overlaps import iou

VOTERS = 200  # the boxes of highest objectness, in each image
VOTE_IOU = 0.6
PAIRS_PER_DETECTION = 10  # with a cap on detections, so many times more pairs of box and class enter NMS
SCORE_DECIMALS = 4  # as users see them


@dataclass(frozen=True)
class Options:
    threshold: float  # on the score
    nms: Literal["objects", "classes"]  # one box for each object, or one for each object and class
    nms_iou: float
    classes: ClassScorer | None = None  # `nms="classes"` needs them. Without them, each box descends the tree
    tree_threshold: float = ALWAYS_DESCEND  # a node is named if its probability is above this
    depth: int | None = None  # the level at which descent stops
    max_detections: int | None = None  # in an image
    clip: bool = False  # cut the boxes to the input before NMS within classes
    min_objectness: float | None = None  # boxes must also have more than this, except the best of each image


class TreeDetections(NamedTuple):
    """The M detections of one image, on the CPU, in the order in which NMS took them."""

    boxes: Tensor  # (M, 4) x1, y1, x2, y2 in fractions of the input
    objectness: Tensor  # (M,)
    scores: Tensor  # (M,)
    classes: Tensor  # (M,) indices into `Options.classes`. Without those, nodes
    paths: Paths
    best_scores: Tensor | None = None  # (C,) with `nms="classes"`: each class's best score, even if it did not pass


class CandidateBoxes(NamedTuple):
    """M boxes of a batch, image after image."""

    images: Tensor  # (M,) positions in the batch
    boxes: Tensor  # (M, 4)
    objectness: Tensor  # (M,)
    embeddings: Embeddings

    def take(self, chosen: Tensor) -> CandidateBoxes:
        return CandidateBoxes(
            self.images[chosen], self.boxes[chosen], self.objectness[chosen], self.embeddings.take(chosen)
        )


def postprocess(output: HeadOutput, head: TreeHead, options: Options) -> list[TreeDetections]:
    """The detections of each image of a batch.

    Args:
        output: What `head` made of the batch.
        head: It computes class probabilities, and says how its boxes are to be scored.
        options: Equal options give equal detections, whoever the caller is.
    """
    image_count = len(output.objectness)
    candidates = select_candidates(output, head, options)
    if options.nms == "objects":
        return _one_box_per_object(candidates, head, options, image_count)
    if options.classes is None:
        raise ValueError("NMS within classes needs a list of classes")
    # Image by image, because a whole batch times thousands of classes would not fit into memory.
    counts = candidates.images.bincount(minlength=image_count).tolist()
    rows_by_image = torch.arange(len(candidates.images), device=head.device).split(counts)
    return [_one_box_per_class(candidates.take(rows), head, options.classes, options) for rows in rows_by_image]


def select_candidates(output: HeadOutput, head: TreeHead, options: Options) -> CandidateBoxes:
    """The boxes whose score would pass the threshold if P(class) were 1."""
    passes = head.confidence(output.objectness) > options.threshold
    if options.min_objectness is not None:
        passes = (passes & (output.objectness > options.min_objectness)) | is_highest(output.objectness)
    images, indices = passes.nonzero().unbind(1)
    boxes = final_boxes(output, head)[images, indices]
    if options.clip:
        boxes = boxes.clamp(0, 1)
    return CandidateBoxes(images, boxes, output.objectness[images, indices], output.embeddings_at(images, indices))


def is_highest(values: Tensor) -> Tensor:
    """True at the first maximum along the last axis."""
    return torch.arange(values.shape[-1], device=values.device) == values.argmax(-1, keepdim=True)


def final_boxes(output: HeadOutput, head: TreeHead) -> Tensor:
    """(B, K, 4): the boxes, after voting if the head's design has it."""
    return box_voting(output.boxes, output.objectness) if head.needs_box_voting else output.boxes


def box_voting(boxes: Tensor, scores: Tensor) -> Tensor:
    """Average each box with the top-scoring boxes that overlap it.

    Args:
        boxes: (B, K, 4) as x1, y1, x2, y2, in fractions of the input.
        scores: (B, K). A box's weight is its squared score.

    Returns:
        The averaged boxes, (B, K, 4).
    """
    voter_scores, voters = scores.topk(torch.sym_min(VOTERS, scores.shape[1]))
    voter_boxes = take_boxes(boxes, voters)
    overlaps = iou(boxes[:, :, None], voter_boxes[:, None]) > VOTE_IOU  # (B, K, voters)
    weights = overlaps * voter_scores[:, None] ** 2
    own_weight = 1e-9  # a box without a vote stays where it is
    return (weights @ voter_boxes + own_weight * boxes) / (weights.sum(2, keepdim=True) + own_weight)


def suppress_across_classes(candidates: CandidateBoxes, nms_iou: float) -> CandidateBoxes:
    """NMS by objectness. It ignores classes, or one animal would be both a "dog" and a "terrier"."""
    layers = candidates.images
    if (is_general := candidates.embeddings.is_general) is not None:  # so that they drop no box of a trained class
        layers = layers.where(~is_general, -1 - layers)
    boxes_apart = candidates.boxes.clamp(0, 1) + 2 * layers[:, None]  # no two layers overlap
    return candidates.take(nms(boxes_apart, candidates.objectness, nms_iou))


def _one_box_per_object(
    candidates: CandidateBoxes, head: TreeHead, options: Options, image_count: int
) -> list[TreeDetections]:
    candidates = suppress_across_classes(candidates, options.nms_iou)
    if options.classes is None:
        embeddings = head.for_descent(candidates.embeddings, options.threshold / head.confidence(candidates.objectness))
        paths = descend(head, embeddings, options.tree_threshold, options.depth)
        classes, _ = paths.ends()
    else:
        candidates, classes, paths = _choose_among_classes(candidates, head, options.classes, options)
    nodes, probabilities = paths.ends()
    is_listed = head.may_show(candidates.embeddings, nodes[:, None])[:, 0].cpu()
    scores = head.confidence(candidates.objectness).double() * probabilities
    batch = _on_cpu(TreeDetections(candidates.boxes, candidates.objectness, scores, classes, paths))

    images = candidates.images.cpu()
    passes = is_listed & (batch.scores.round(decimals=SCORE_DECIMALS) >= options.threshold)
    detections = []
    for image in range(image_count):
        rows = (passes & (images == image)).nonzero()[:, 0]
        if options.max_detections is not None:
            highest = batch.scores[rows].argsort(descending=True, stable=True)[: options.max_detections]
            rows = rows[highest.sort().values]
        detections.append(_take(batch, rows))
    return detections


def _choose_among_classes(
    candidates: CandidateBoxes, head: TreeHead, scorer: ClassScorer, options: Options
) -> tuple[CandidateBoxes, Tensor, Paths]:
    """Among the classes whose score passes, a box takes the deepest that it is sure of, or else the likeliest.

    Returns:
        The boxes for which any class passes, the class of each, and the path to that class.
    """
    log_probabilities = scorer.subtree_log_probabilities(candidates.embeddings)
    probabilities = scorer.probabilities(log_probabilities, candidates.embeddings)
    passes = probabilities * head.confidence(candidates.objectness)[:, None] > options.threshold
    is_sure = probabilities > options.tree_threshold
    preferences = (probabilities + scorer.depths * is_sure) * passes

    kept = passes.any(1).nonzero()[:, 0]
    classes = preferences[kept].argmax(1)
    return candidates.take(kept), classes, scorer.paths(log_probabilities, kept, classes)


def _one_box_per_class(
    candidates: CandidateBoxes, head: TreeHead, scorer: ClassScorer, options: Options
) -> TreeDetections:
    """For one image: every pair of a box and a class whose score passes, with NMS within each class."""
    log_probabilities = scorer.subtree_log_probabilities(candidates.embeddings)
    probabilities = scorer.probabilities(log_probabilities, candidates.embeddings)
    score_table = probabilities * head.confidence(candidates.objectness)[:, None]
    rows, classes = _passing_pairs(score_table, options)
    boxes = candidates.boxes[rows]
    scores = score_table[rows, classes]

    # `batched_nms` moves the classes apart by the largest coordinate. Unclipped, that may be too large for float32.
    dtype = torch.float32 if options.clip else torch.float64
    kept = batched_nms(boxes.to(dtype), scores.to(dtype), classes, options.nms_iou)[: options.max_detections]

    paths = scorer.paths(log_probabilities, rows[kept], classes[kept])
    best_scores = score_table.amax(0) if len(score_table) else score_table.new_zeros(len(scorer.nodes))
    objectness = candidates.objectness[rows[kept]]
    return _on_cpu(TreeDetections(boxes[kept], objectness, scores[kept], classes[kept], paths, best_scores))


def _passing_pairs(score_table: Tensor, options: Options) -> tuple[Tensor, Tensor]:
    """The rows and the columns of the scores (M, C) that enter NMS."""
    scores = score_table.flatten()
    if options.max_detections is None:
        pairs = (scores > options.threshold).nonzero()[:, 0]
    else:
        highest = scores.topk(min(len(scores), PAIRS_PER_DETECTION * options.max_detections))
        pairs = highest.indices[highest.values > options.threshold]
    class_count = score_table.shape[1]
    return pairs // class_count, pairs % class_count


def _take(detections: TreeDetections, rows: Tensor) -> TreeDetections:
    boxes, objectness, scores, classes, paths, _ = detections
    paths = Paths(paths.nodes[rows], paths.probabilities[rows])
    return TreeDetections(boxes[rows], objectness[rows], scores[rows], classes[rows], paths)


def _on_cpu(detections: TreeDetections) -> TreeDetections:
    boxes, objectness, scores, classes, paths, best_scores = detections
    paths = Paths(paths.nodes.cpu(), paths.probabilities.cpu())
    best_scores = None if best_scores is None else best_scores.cpu()
    return TreeDetections(boxes.cpu(), objectness.cpu(), scores.cpu(), classes.cpu(), paths, best_scores)
