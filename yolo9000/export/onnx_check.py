"""How far an exported graph's outputs are from what the predictor says of the same image file."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from espalier.inference.onnx_inputs import Prepared
from espalier.vision.images import read_image
from yolo9000.naming import Object
from yolo9000.predictors import ClassifierPredictor, Yolo9000Predictor

SCORE = 1  # its column in a table of objects: node, score, x1, y1, x2, y2
UNDECIDED = 0.003  # a score so near the threshold may fall either way
SMALLEST_SCALE = 100  # pixels. Boxes are compared as fractions of the image, but the predictor rounds them to 0.1


def label_differences(
    predictor: ClassifierPredictor, path: Path, _: Prepared, outputs: dict[str, np.ndarray]
) -> np.ndarray:
    """One for the image: 1 for another label, and else that of the probabilities."""
    (expected,) = predictor([read_image(path, predictor.size)])
    is_other = outputs["node"] != predictor.detector.head.tree.index[expected["id"]]
    return np.where(is_other, 1, np.abs(outputs["probability"] - expected["probability"]))


@torch.inference_mode()
def object_differences(
    predictor: Yolo9000Predictor, facts: dict[str, Any], path: Path, prepared: Prepared, outputs: dict[str, np.ndarray]
) -> np.ndarray:
    """For each object of either side, to the nearest of the other's. A missing or mislabelled one counts as 1."""
    image = read_image(path, predictor.size)
    images, transforms = predictor.apply([image])
    # Darknet's letterbox has fractions of a grey level, which the graph's input cannot hold. The others are bytes.
    features = predictor.detector(images.float().round())
    scale = max(*prepared.size, SMALLEST_SCALE)

    def predicted(threshold: float) -> np.ndarray:
        namer = copy.copy(predictor.namer)
        namer.threshold = threshold
        (objects,) = namer(features, transforms, [image.size])
        return _table(objects, predictor.detector.head.tree.index, scale)

    boxes = prepared.transform.to_image(outputs["boxes"], prepared.size).round(1)
    scores = outputs["objectness"] ** facts["objectness_power"] * outputs["probability"]
    rows = np.column_stack([outputs["node"], scores, boxes / scale])
    is_in_image = (boxes[:, 2:] > boxes[:, :2]).all(1)

    expected = predicted(predictor.namer.threshold)
    found = rows[outputs["kept"] & is_in_image]
    decided = predictor.namer.threshold + UNDECIDED
    differences = [
        _distances(expected[expected[:, SCORE] > decided], found),
        _distances(found[found[:, SCORE] > decided], expected),
    ]
    if not len(found) and is_in_image[0]:  # two empty lists would agree whatever the graph computes
        differences.append(_distances(rows[:1], predicted(0.9 * float(scores[0]))))
    return np.concatenate(differences)


def _table(objects: Sequence[Object], node_of_id: dict[str, int], scale: int) -> np.ndarray:
    rows = [[node_of_id[found["id"]], found["score"], *np.divide(found["box"], scale)] for found in objects]
    return np.array(rows).reshape(-1, 6)


def _distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.minimum(KDTree(others).query(rows, p=np.inf)[0], 1)
