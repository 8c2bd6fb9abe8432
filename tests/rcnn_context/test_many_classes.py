"""The rescorers on a large vocabulary. Growth is judged by sizes, never by a timer."""

import io
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.many_classes import made_up_results
from espalier.metrics.voc import match
from espalier.records import Candidates, Detections
from rcnn_context.features import CLASS, CONFIDENCE_SHARE, feature_table
from rcnn_context.structured import model as structured
from rcnn_context.structured.class_pairs import ABSENT, ClassPairs, pair_index
from rcnn_context.structured.model import StructuredModel
from tests import twins


def fit(class_count, image_count=12, candidate_count=10):
    ground_truth, candidates, names = made_up_results(class_count, image_count, candidate_count)
    return StructuredModel.fit(candidates, match(ground_truth, candidates, names), nms_iou=1, c=0.2), candidates


def pairs_in_one_image(candidates):
    images = range(len(candidates.starts) - 1)
    return {pair for image in images for pair in itertools.product(candidates.of(image).classes.tolist(), repeat=2)}


@given(twins.seeds, st.sampled_from([0, 0.2, 0.8, 1]))
def test_a_pair_is_found_where_a_plain_search_finds_it(seed, density):
    keys = np.flatnonzero(np.random.default_rng(seed).random(81) < density)
    places = {divmod(key, 9): place for place, key in enumerate(keys.tolist())}
    pairs = ClassPairs.from_keys(keys, 9)
    for pair in itertools.product(range(9), repeat=2):
        assert pair_index(pairs, *pair) == places.get(pair, ABSENT)


@pytest.mark.parametrize("class_count", [1, 30, 100_000])
def test_the_pairs_are_those_that_share_an_image(class_count):
    _, candidates, _ = made_up_results(class_count, image_count=5, candidate_count=10)
    pairs = ClassPairs.occurring(candidates, class_count)
    assert [pairs.classes_of(index) for index in range(len(pairs.keys))] == sorted(pairs_in_one_image(candidates))


def test_leaving_out_absent_pairs_changes_neither_the_fit_nor_the_scores(monkeypatch):
    model, _ = fit(30)
    monkeypatch.setattr(
        ClassPairs, "occurring", lambda candidates, count: ClassPairs.from_keys(np.arange(count**2), count)
    )
    monkeypatch.setattr(structured, "NEGLIGIBLE_WEIGHT", -1)
    dense, _ = fit(30)
    assert len(model.pair_keys) < len(dense.pair_keys) / 2
    assert model.gaps == pytest.approx(dense.gaps)

    _, unseen, names = made_up_results(30, image_count=20, candidate_count=25)
    np.testing.assert_allclose(model(unseen), dense(unseen), atol=1e-9)
    assert model.strongest_relations(names, 5) == dense.strongest_relations(names, 5)

    earlier_format = {key: value for key, value in dense.state_dict().items() if key != "pair_keys"}
    np.testing.assert_array_equal(StructuredModel.from_state_dict(earlier_format)(unseen), dense(unseen))


@pytest.mark.parametrize("class_count", [1203, 20_000])
def test_the_fit_and_the_stored_model_follow_the_pairs_that_occur(class_count, monkeypatch):
    solve, solved = structured.solve, []

    def recording(oracle, images, dimensions, *args):
        solved.append(dimensions)
        return solve(oracle, images, dimensions, *args)

    monkeypatch.setattr(structured, "solve", recording)
    model, candidates = fit(class_count)
    pair_count = len(pairs_in_one_image(candidates))
    assert solved == [2 * class_count + 7 * pair_count]
    assert model.gaps[-1] < 0.01

    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    assert file.tell() < 8 * (2 * class_count + 8 * pair_count) + 4096


def test_weights_that_do_not_fit_their_pairs_are_refused():
    model, candidates = fit(30)
    damaged = model.state_dict() | {"pair_keys": torch.arange(900)}
    with pytest.raises(ValueError, match="knows 30 classes"):
        StructuredModel.from_state_dict(damaged)(candidates)


def test_features_depend_on_neither_other_images_nor_unused_classes():
    _, candidates, _ = made_up_results(5, image_count=4, candidate_count=20)
    together = feature_table(*candidates._replace(classes=300 * candidates.classes), np.ones(80, bool), 1203)
    together[:, CLASS] /= 300
    alone = [feature_table(*Candidates.join([candidates.of(image)]), np.ones(20, bool), 5) for image in range(4)]
    np.testing.assert_array_equal(together, np.vstack(alone))


def test_confidence_is_shared_with_the_strongest_neighbour_of_each_class():
    boxes = np.tile([0, 0, 10, 10], (4, 1))
    candidates = Candidates.join([Detections(boxes, np.array([0.8, 0.6, 0.4, 0.2]), np.array([0, 1, 1, 2]))])
    shares = feature_table(*candidates, np.ones(4, bool), 3)[:, CONFIDENCE_SHARE]
    assert shares == pytest.approx([0.8 / 1.6, 0.6 / 2.0, 0.4 / 2.0, 0.2 / 1.6])
