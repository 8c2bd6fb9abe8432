"""What is kept of each validation or test image until all have been seen."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from espalier.loading.batches import EvalBatch
from espalier.records import Detections
from yolo9000.decoding import ALWAYS_DESCEND, descend
from yolo9000.models.head import HeadOutput, TreeHead
from yolo9000.postprocess import Options, postprocess


class Classification(NamedTuple):
    """What the network makes of a label-only image as a whole."""

    top5: Detections  # classes by the score of their best box. Each has the whole image for a box
    path: np.ndarray  # (depth,) from a root down to a leaf, for the box of highest objectness. Padded with -1
    probabilities: np.ndarray  # (depth,) of the nodes on that path


class ImagePrediction(NamedTuple):
    detections: Detections  # in pixels of the image
    classification: Classification | None  # for a label-only image


def predict_images(output: HeadOutput, head: TreeHead, options: Options, batch: EvalBatch) -> list[ImagePrediction]:
    """From what `head` made of `batch`. The classes of `options` are those of the set that the batch comes from."""
    is_label_only = batch.source == "labels"
    if is_label_only:
        paths = descend(head, output.best_embeddings(), ALWAYS_DESCEND)
        path_nodes = paths.nodes.cpu().numpy()
        path_probabilities = paths.probabilities.cpu().numpy()

    predictions = []
    for image, detected in enumerate(postprocess(output, head, options)):
        size = batch.sizes[image]
        boxes = batch.transforms[image].to_image(detected.boxes.numpy(), size)
        detections = Detections(boxes, detected.scores.numpy(), detected.classes.numpy())
        classification = None
        if is_label_only and detected.best_scores is not None:
            top5 = _top5(detected.best_scores, size)
            classification = Classification(top5, path_nodes[image], path_probabilities[image])
        predictions.append(ImagePrediction(detections, classification))
    return predictions


def _top5(class_scores: Tensor, image_size: tuple[int, int]) -> Detections:
    scores, classes = class_scores.topk(min(5, len(class_scores)))
    whole_images = np.tile([0.0, 0.0, *image_size], (len(classes), 1))
    return Detections(whole_images, scores.numpy(), classes.numpy())
