"""Detections as users get them: plain dicts with names, pixels and rounded numbers."""

from collections.abc import Sequence

from espalier.predictions import DetectedObject, Label
from espalier.vision.transforms import ResizeTransform
from yolo9000.postprocess import SCORE_DECIMALS, TreeDetections
from yolo9000.wordtree import WordTree

PIXEL_DECIMALS = 1


def describe_objects(
    detections: TreeDetections,
    tree: WordTree,
    transform: ResizeTransform,
    image_size: tuple[int, int],
    keep_empty_boxes: bool = False,
) -> list[DetectedObject]:
    """The objects of one image.

    Args:
        detections: From `postprocess`.
        tree: It has the names.
        transform: Where the image lay on the network's input.
        image_size: Its width and height.
        keep_empty_boxes: Whether to list boxes that lie outside the image, as in a letterbox's margin. Evaluation
            counts these as false detections.
    """
    boxes = transform.to_image(detections.boxes.numpy(), image_size).round(PIXEL_DECIMALS)
    columns = (boxes, detections.objectness, detections.scores, *detections.paths)
    objects: list[DetectedObject] = []
    for box, objectness, score, nodes, probabilities in zip(*(column.tolist() for column in columns), strict=True):
        x1, y1, x2, y2 = box
        if (x2 <= x1 or y2 <= y1) and not keep_empty_boxes:
            continue
        path = describe_nodes(tree, nodes, probabilities)
        objects.append(
            {
                "label": path[-1]["label"],
                "id": path[-1]["id"],
                "probability": path[-1]["probability"],
                "objectness": round(objectness, SCORE_DECIMALS),
                "score": round(score, SCORE_DECIMALS),
                "box": box,
                "path": path,
            }
        )
    return objects


def describe_nodes(tree: WordTree, nodes: Sequence[int], probabilities: Sequence[float]) -> list[Label]:
    """The padding of a path, which is -1, is left out."""
    return [
        {"label": tree.names[node], "id": tree.ids[node], "probability": round(probability, SCORE_DECIMALS)}
        for node, probability in zip(nodes, probabilities, strict=True)
        if node >= 0
    ]
