"""How far an exported graph's outputs are from what the predictor says of the same image file.

Objects are compared as tables, with a row for each: its node, its score, and its box as x1, y1, x2, y2.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree

from espalier.inference.onnx_inputs import PreparedImage
from espalier.vision.images import read_image
from yolo9000.descriptions import PIXEL_DECIMALS
from yolo9000.predictors import ClassifierPredictor, Yolo9000Predictor

SCORE_COLUMN = 1
THRESHOLD_MARGIN = 0.003  # a score so near the threshold may fall on either side of it
SMALLEST_SCALE = 100  # pixels. Boxes are compared as fractions of the image, but the predictor rounds them to 0.1


def label_differences(
    predictor: ClassifierPredictor, path: Path, _: PreparedImage, outputs: dict[str, np.ndarray]
) -> np.ndarray:
    """One number for the image: 1 if the labels differ, and else the difference of their probabilities."""
    (expected,) = predictor([read_image(path, predictor.size)])
    is_other_label = outputs["node"] != predictor.tree.index[expected["id"]]
    return np.where(is_other_label, 1, np.abs(outputs["probability"] - expected["probability"]))


@torch.inference_mode()
def object_differences(
    predictor: Yolo9000Predictor, path: Path, prepared: PreparedImage, outputs: dict[str, np.ndarray]
) -> np.ndarray:
    """The distance from each object of either side to the nearest of the other's. A missing one counts as 1."""
    image = read_image(path, predictor.size)
    batch, transforms = predictor.resize([image])
    # Darknet's letterbox has fractions of a grey level, which the graph's input cannot hold. The others are bytes.
    output = predictor.network(batch.float().round())
    scale = max(*prepared.size, SMALLEST_SCALE)

    def predicted_table(threshold: float) -> np.ndarray:
        (objects,) = predictor.objects(output, replace(predictor.options, threshold=threshold), [image], transforms)
        rows = [
            [predictor.tree.index[detected["id"]], detected["score"], *np.divide(detected["box"], scale)]
            for detected in objects
        ]
        return np.array(rows).reshape(-1, 6)

    boxes = prepared.transform.to_image(outputs["boxes"], prepared.size).round(PIXEL_DECIMALS)
    scores = outputs["objectness"] ** predictor.network.head.objectness_power * outputs["probability"]
    graph_rows = np.column_stack([outputs["node"], scores, boxes / scale])
    is_in_image = (boxes[:, 2:] > boxes[:, :2]).all(1)

    actual = graph_rows[outputs["kept"] & is_in_image]
    expected = predicted_table(predictor.options.threshold)
    safe_score = predictor.options.threshold + THRESHOLD_MARGIN
    differences = [
        _distances(expected[expected[:, SCORE_COLUMN] > safe_score], actual),
        _distances(actual[actual[:, SCORE_COLUMN] > safe_score], expected),
    ]
    if not len(actual) and is_in_image[0]:
        # Two empty lists would agree whatever the graph computes. So look for its first row at a lower threshold.
        differences.append(_distances(graph_rows[:1], predicted_table(0.9 * float(scores[0]))))
    return np.concatenate(differences)


def _distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances, _ = KDTree(others).query(rows, p=np.inf)
    return np.minimum(distances, 1)
