"""Weighted boxes fusion."""

import numpy as np
import pytest
from hypothesis import given

from espalier.records import Candidates, Detections
from rcnn_context.confidence import Confidence
from rcnn_context.fusion import Fusion
from tests import twins
from tests.rcnn_context.test_rescorers import random_candidates

PROBABILITIES = [Confidence(0, 0)] * 2


def plain_fusion(per_detector, weights):
    """Algorithm 1 of Solovyev et al., for one image."""
    rows = [
        (score * weight, label, box)
        for found, weight in zip(per_detector, weights, strict=True)
        for box, score, label in zip(*found, strict=True)
    ]
    clusters = []

    def mean_box(cluster):
        return np.average([box for _, _, box in cluster], axis=0, weights=[score for score, _, _ in cluster])

    for row in sorted(rows, key=lambda row: -row[0]):
        ious = [twins.iou(mean_box(cluster), row[2]) * (cluster[0][1] == row[1]) for cluster in clusters]
        if max(ious, default=0) > 0.55:
            clusters[np.argmax(ious)].append(row)
        else:
            clusters.append([row])
    scores = [np.mean([row[0] for row in cluster]) * min(len(cluster), 2) / sum(weights) for cluster in clusters]
    return sorted(
        ([min(score, 1), *mean_box(cluster)] for score, cluster in zip(scores, clusters, strict=True)), reverse=True
    )


@given(twins.seeds)
def test_fusion_follows_its_paper(seed):
    first = random_candidates(seed)
    second = first._replace(
        boxes=first.boxes + np.random.default_rng(seed).normal(size=(33, 1)), scores=0.9 * first.scores
    )
    fused, cues = Fusion(PROBABILITIES, [1, 0.5], best_detector=0)([first, second])
    assert len(cues) == len(fused.scores)
    for image in range(4):
        expected = np.reshape(plain_fusion([first.of(image), second.of(image)], [1, 0.5]), (-1, 5))
        np.testing.assert_allclose(
            np.column_stack([fused.of(image).scores, fused.of(image).boxes]), expected, atol=1e-4
        )


def test_the_cues_say_which_detectors_found_a_box():
    first = Detections(np.array([[0, 0, 10, 10], [50, 0, 60, 10]]), np.array([0.5, 0.8]), np.zeros(2, int))
    second = Detections(np.array([[0, 0, 10, 10]]), np.array([0.75]), np.zeros(1, int))
    fused, cues = Fusion(PROBABILITIES, [1, 1], best_detector=0)([Candidates.join([first]), Candidates.join([second])])
    assert fused.scores.tolist() == pytest.approx([0.625, 0.4])
    assert cues[0].tolist() == pytest.approx([0, np.log(3), 1, 1, np.log(2), 1])
    assert cues[1, 2:].tolist() == [1, 0, 0, 1]
