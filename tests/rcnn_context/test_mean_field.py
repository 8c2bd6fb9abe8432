"""The structured model that ranks by marginals, and the explanations of changed scores."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

from espalier.metrics.voc import match
from espalier.records import Box, Candidates, Detections, Record, Records
from rcnn_context.explanation import explain
from rcnn_context.relations import graded_relations, relation_words, relations
from rcnn_context.rescorer import Cued
from rcnn_context.structured import messages
from rcnn_context.structured.mean_field import MeanFieldModel
from tests import twins
from tests.rcnn_context.test_rescorers import random_candidates

CLASSES = ["horse", "person"]
HORSE, RIDER, BYSTANDER = (0, 50, 100, 120), (30, 0, 70, 60), (400, 0, 440, 60)


@given(twins.seeds)
def test_messages_equal_a_plain_loop(seed):
    candidates = random_candidates(seed)
    boxes, _, classes, _ = candidates
    marginals = np.random.default_rng(seed).random(len(boxes)) ** 3
    rows = np.arange(0, len(boxes), 2)
    found = messages.Messages.to(rows, candidates, marginals, class_count=2, between_classes=True)

    shared = np.zeros((len(rows), 3, 14))
    of_pairs = Counter()
    for row, i in enumerate(rows):
        likeliest = sorted(np.flatnonzero(candidates.images == candidates.images[i]), key=lambda j: -marginals[j])[:12]
        for j in (j for j in likeliest if j != i and marginals[j] >= 0.02):
            pair = tuple(boxes[i]), tuple(boxes[j])
            holds = [relations(*pair) >> bit & 1 for bit in range(7)]
            kind = 2 if classes[i] != classes[j] else int(marginals[j] < marginals[i])
            shared[row, kind] += marginals[j] * np.array([*holds, *graded_relations(*pair)])
            for relation in np.flatnonzero([*holds, 1]) if kind == 2 else ():
                of_pairs[row, (2 * classes[i] + classes[j]) * 8 + relation] += marginals[j]

    np.testing.assert_allclose(found.shared, np.log1p(3 * shared.reshape(len(rows), -1)))
    known_keys = np.arange(0, 32, 3)
    expected = [[np.log1p(3 * of_pairs[row, key]) for key in known_keys] for row in range(len(rows))]
    np.testing.assert_allclose(found.of_pairs(known_keys).toarray(), expected)


def riders(seed):
    """Only where a person is tells whether the box is right: the scores are noise."""
    rng = np.random.default_rng(seed)
    found = [Detections(np.array([HORSE, RIDER]), np.array([0.9, rng.random()]), np.arange(2)) for _ in range(100)]
    found += [Detections(np.array([HORSE, BYSTANDER]), np.array([0.9, rng.random()]), np.arange(2)) for _ in range(100)]
    objects = [(Box("horse", *HORSE), Box("person", *RIDER))] * 100 + [(Box("horse", *HORSE),)] * 100
    candidates = Candidates.join(found)
    return candidates, match(Records.pack(Path(), [Record("a.jpg", own) for own in objects]), candidates, CLASSES)


def test_only_the_weights_between_classes_find_the_riders():
    candidates, matches = riders(1)
    model = MeanFieldModel.fit(*riders(0), nms_iou=1, c=1)
    deaf_model = MeanFieldModel.fit(*riders(0), nms_iou=1, c=1, between_classes=False)
    assert matches.mean_area(model(candidates)) == pytest.approx(1)
    assert matches.mean_area(deaf_model(candidates)) < 0.85
    assert dict(model.strongest_relations(CLASSES, 20))["horse below person"] > 0


def test_an_explanation_names_the_horse_and_its_effect():
    model = MeanFieldModel.fit(*riders(0), nms_iou=1, c=1)
    both = Candidates.join([Detections(np.array([HORSE, BYSTANDER]), np.array([0.9, 0.6]), np.arange(2))])
    explanation = explain(Cued.plain(both), both.scores, lambda cued: model(*cued), CLASSES)[1]

    (score_alone,) = model(both.where(np.array([False, True])))
    effect = pytest.approx(model(both)[1] - score_alone, abs=1e-3)
    assert explanation["score_before"] == 0.6
    assert explanation["causes"] == [{"label": "horse", "box": list(HORSE), "relation": "far from", "effect": effect}]


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ((1, 0, 11, 10), "overlapping"),
        ((-20, -9, 30, 30), "around"),
        ((1, 1, 3, 3), "inside"),
        ((0, -9, 9, 1), "above"),
    ],
)
def test_the_relation_that_is_named(other, words):
    assert relation_words(np.array([0.0, 0, 10, 10]), np.array(other, float)) == words
