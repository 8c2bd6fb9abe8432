import io
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier
from torchvision.ops import batched_nms

from espalier.data.datamodules.results import ResultsDataModule
from espalier.loading.splitting import Splitter
from espalier.metrics.detection import DetectionEvaluator
from espalier.metrics.voc import Matches, match
from espalier.records import Box, Candidates, Detections, Record, Records
from espalier.settings.components import shipped_config
from rcnn_context import boosted, examples, features
from rcnn_context.confidence import Confidence
from rcnn_context.fitted import fit_rescorer
from rcnn_context.rescorer import Cued
from rcnn_context.rescoring_settings import RescoringSettings
from rcnn_context.selection import CrossValidation, fit_rescorers
from rcnn_context.structured.model import StructuredModel
from rcnn_context.suppression import SoftNms, survives_nms
from rcnn_context.trees import Trees
from tests import twins

OPTIONS = {
    "nms": {"nms_iou": 0.4},
    "soft_nms": {"sigma": 0.3},
    "structured": {"ranking": "marginals", "nms_iou": 1, "c": 1},
    "boosted": {"nms_iou": 1, "trees": 60, "depth": 3},
}
KINDS = [
    *OPTIONS.items(),
    ("structured", {"ranking": "greedy", "nms_iou": 0.5, "c": 2}),
    ("visual", {"nms_iou": 0.5, "c": 1}),
]


def random_candidates(seed):
    rng = np.random.default_rng(seed)
    boxes = [np.sort(rng.uniform(0, 50, (count, 2, 2)), axis=1).reshape(-1, 4) for count in (12, 0, 1, 20)]
    return Candidates.join([Detections(part, rng.random(len(part)), rng.integers(0, 2, len(part))) for part in boxes])


@given(twins.seeds, st.sampled_from([0.1, 0.3, 0.6]))
def test_nms_equals_torchvisions(seed, threshold):
    candidates = random_candidates(seed)
    kept = batched_nms(
        *map(torch.from_numpy, (candidates.boxes, candidates.scores, 2 * candidates.images + candidates.classes)),
        threshold,
    )
    assert np.flatnonzero(survives_nms(candidates, threshold)).tolist() == sorted(kept.tolist())


@given(twins.seeds)
def test_soft_nms_follows_its_paper(seed):
    candidates = random_candidates(seed)
    scores, left, groups = (
        candidates.scores.copy(),
        set(range(len(candidates.scores))),
        2 * candidates.images + candidates.classes,
    )
    while left:
        left.remove(best := max(left, key=lambda index: scores[index]))
        for other in (other for other in left if groups[other] == groups[best]):
            scores[other] *= np.exp(-(twins.iou(candidates.boxes[best], candidates.boxes[other]) ** 2) / 0.3)
    np.testing.assert_allclose(SoftNms(0.3, Confidence(0, 0))(candidates), scores)


@pytest.mark.parametrize("depth", [1, 3, 6])
def test_stored_trees_equal_scikit_learns(depth):
    """The trees are read from private attributes. This fails if scikit-learn renames them or changes their meaning."""
    rng = np.random.default_rng(depth)
    table = rng.normal(size=(700, 5)).astype(np.float32)
    model = HistGradientBoostingClassifier(max_iter=20, max_depth=depth, max_leaf_nodes=None)
    model.fit(table[:500], table[:500, 0] * table[:500, 1] + table[:500, 2] > rng.normal(size=500))
    np.testing.assert_allclose(Trees.from_sklearn(model)(table), model.decision_function(table), atol=1e-12)
    with pytest.raises(ValueError, match="do not fit"):
        Trees.from_sklearn(model)(table[:, :1])


def test_features_of_a_part_inside_a_better_box():
    candidates = Candidates.join(
        [Detections(np.array([[0, 0, 100, 50], [0, 0, 50, 25]]), np.array([0.8, 0.4]), np.zeros(2, int))]
    )
    _, row = features.feature_table(*candidates, np.array([True, True]), 1)
    expected = {
        features.RANK_IN_CLASS: 1,
        features.RELATIVE_CONFIDENCE: 0.5,
        features.LOG_AREA: np.log(0.25),
        features.LOG_ASPECT_RATIO: np.log(2),
        features.BETTER_OF_ITS_CLASS + features.MAX_IOU: 0.25,
        features.BETTER_OF_ITS_CLASS + features.MAX_INSIDE: 1,
        features.BETTER_OF_ITS_CLASS + features.MAX_WEIGHTED_INSIDE: 0.8,
        features.WORSE_OF_ITS_CLASS + features.MAX_IOU: 0,
    }
    assert {column: row[column] for column in expected} == pytest.approx(expected)


@pytest.fixture(scope="module")
def sample():
    data = ResultsDataModule(0, Splitter(), draw="stratified", root=None, detections=None, year=None).data
    return {
        split: (candidates, match(getattr(data.splits, split), candidates, data.classes))
        for split, (candidates,) in data.given.items()
    }


@pytest.mark.parametrize(("name", "options"), KINDS)
@pytest.mark.parametrize(
    "scale", [lambda scores: scores, lambda scores: 3 * scores - 2], ids=["probabilities", "margins"]
)
def test_each_rescorer_helps_and_is_stored_as_plain_data(sample, name, options, scale):
    fitting, fitting_matches = sample["val"]
    fitting = fitting._replace(scores=scale(fitting.scores))
    candidates, matches = sample["test"]
    candidates = candidates._replace(scores=scale(candidates.scores))
    model, file = fit_rescorer(name, options, Cued.plain(fitting), fitting_matches), io.BytesIO()
    torch.save(model.state_dict(), file)
    scores = type(model).from_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))(candidates)

    np.testing.assert_array_equal(scores, model(candidates))
    np.testing.assert_allclose(model(Candidates.join([candidates.of(3)])), scores[candidates.images == 3], rtol=1e-4)
    assert np.all((scores == -np.inf) | (scores >= 0) & (scores <= 1))
    assert matches.mean_area(scores) > matches.mean_area(candidates.scores) + (0.01 if "nms" in name else 0.1)


@pytest.mark.parametrize(("name", "options"), KINDS)
@pytest.mark.parametrize("count", [0, 33])
def test_fitting_without_candidates_or_without_hits(name, options, count):
    candidates = random_candidates(0)
    fitting = candidates.where(np.arange(33) < count)
    model = fit_rescorer(
        name, options, Cued.plain(fitting), Matches(np.full(count, -1), fitting.classes, np.ones(2, int))
    )
    assert not np.isnan(model(candidates)).any()


def choose(evaluator):
    grids = {name: {key: [value] for key, value in options.items()} for name, options in OPTIONS.items()}
    validation = CrossValidation(evaluator, Cued.plain(evaluator.detections).cues, None, fold_count=2, seed=0)
    settings = RescoringSettings(**shipped_config("model/rescoring/default") | grids)
    return fit_rescorers(validation, ["input", *OPTIONS], settings, fusion=None)


def test_scores_that_cannot_be_improved_stay_as_they_are():
    """The boxes lie apart, and each is right with the probability that its score states."""
    rng = np.random.default_rng(0)
    boxes = np.array([[20 * index, 0, 20 * index + 10, 10] for index in range(6)])
    all_odds = rng.normal(0, 2, (80, 6))
    found = Candidates.join([Detections(boxes, odds, np.zeros(6, int)) for odds in all_odds])
    objects = [boxes[rng.logistic(size=6) < odds] for odds in all_odds]
    records = [Record(f"{row}.jpg", tuple(Box("dog", *box) for box in own)) for row, own in enumerate(objects)]
    fitted = choose(DetectionEvaluator(Records.pack(Path(), records), found, ["dog"], "voc"))
    assert fitted.best == "input"
    np.testing.assert_array_equal(fitted.scores("input", Cued.plain(found)), found.scores)


def test_the_best_rescorer_is_chosen_with_a_threshold_that_shows_the_objects(sample):
    data = ResultsDataModule(0, Splitter(), draw="stratified", root=None, detections=None, year=None).data
    fitted = choose(DetectionEvaluator(data.splits.val, sample["val"][0], data.classes, "voc"))
    assert fitted.best == "boosted"
    candidates, matches = sample["test"]
    shown = matches.where(fitted.models["boosted"](candidates) > fitted.thresholds["boosted"]).hits()
    assert min(shown.mean(), shown.sum() / matches.object_counts.sum()) > 0.9


def test_thinning_a_large_set_keeps_its_lesson(sample, monkeypatch):
    monkeypatch.setattr(examples, "MAX_EXAMPLES", 500)
    candidates, matches = sample["test"]
    assert matches.mean_area(boosted.BoostedModel.fit(*sample["val"], **OPTIONS["boosted"])(candidates)) > 0.9


def test_cutting_planes_close_the_gap_on_real_detections(voc_detections):
    data = ResultsDataModule(
        0,
        Splitter(),
        draw="stratified",
        root=str(voc_detections),
        detections=str(voc_detections / "detections"),
        year=None,
    ).data
    model = StructuredModel.fit(
        data.given["val"][0], match(data.splits.val, data.given["val"][0], data.classes), nms_iou=1, c=2
    )
    assert 0 <= model.gaps[-1] < 0.01
