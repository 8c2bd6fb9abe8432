from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from espalier.errors import UserError
from espalier.settings.components import shipped_config
from espalier.vision.transforms import ResizeTransform
from tests import twins
from yolo9000.decoding import ClassScorer, descend
from yolo9000.descriptions import describe_objects
from yolo9000.hierarchy.tree_files import read_tree
from yolo9000.models.anchor_heads import AnchorHead
from yolo9000.models.head import Embeddings
from yolo9000.options import DataLabels, DetectorSettings, prediction_options
from yolo9000.postprocess import Options, box_voting, postprocess, select_candidates
from yolo9000.wordtree import WordTree

pytestmark = pytest.mark.usefixtures("_without_gradients")


@pytest.fixture
def _without_gradients():
    with torch.no_grad():
        yield


def ends_of(paths):
    return [[node for node in path if node >= 0][-1] for path in paths.nodes.tolist()]


def test_descent_matches_darknet(shared, tree9k):
    recorded = np.load(shared / "reference/darknet/tree9k.npz")
    head = AnchorHead(9, torch.ones(1, 2), tree9k)
    head.class_weight[0] = torch.from_numpy(recorded["logits"]).T
    embeddings = Embeddings(torch.eye(9), torch.zeros(9, dtype=torch.long))
    ends = [ends_of(descend(head, embeddings, threshold)) for threshold in recorded["thresholds"].tolist()]
    np.testing.assert_array_equal(np.transpose(ends), recorded["top_single_product"])


def test_boxes_match_darknet(shared):
    recorded = np.load(shared / "reference/darknet/region.npz")
    head = twins.passthrough_head(read_tree(shared / "reference/darknet/small.tree"), recorded["anchors"])
    output = head([torch.from_numpy(recorded["decode.raw"]).permute(0, 2, 3, 1)])
    corners, objectness = (
        values[0].unflatten(0, (20, 3)).transpose(0, 1).flatten(0, 1) for values in (output.boxes, output.objectness)
    )
    centres_and_sides = torch.cat([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], dim=1)
    np.testing.assert_allclose(centres_and_sides, recorded["decode.boxes"], atol=1e-5)
    np.testing.assert_allclose(objectness * (objectness > 0.3), recorded["decode.scores"].sum(1), atol=1e-5)


@given(twins.seeds, st.sampled_from([0.05, 0.3, 0.6]))
def test_detections_equal_those_of_a_dense_head(seed, threshold):
    head = twins.random_head(seed)
    tree, features = head.tree, 2 * torch.randn(2, 3, 4, 6)
    raw = twins.dense_outputs(head, features)
    passing = (raw[..., 4].sigmoid() > 0.5).nonzero().tolist()
    absolute = twins.probabilities(tree, raw[..., 5:])[raw[..., 4].sigmoid() > 0.5]

    candidates = select_candidates(head([features]), head, Options(threshold=0.5, nms="objects", nms_iou=1))
    paths = descend(head, candidates.embeddings, threshold)

    corners = [twins.corners_of(raw[image], head.anchors, tuple(place)) for image, *place in passing]
    assert_close(candidates.boxes, torch.tensor(corners).view(-1, 4), rtol=1e-4, atol=1e-4)
    assert ends_of(paths) == [twins.descent(tree, row, threshold) for row in absolute]
    assert_close(paths.probabilities, absolute.gather(1, paths.nodes.clamp(min=0)) * (paths.nodes >= 0))
    classes = np.random.default_rng(seed).integers(0, len(tree), 3).tolist()
    assert_close(ClassScorer(head, classes)(candidates.embeddings), absolute[:, classes])


def test_scoring_coco_reads_only_its_part_of_the_9k_tree(shared, tree9k):
    nodes = np.loadtxt(shared / "data/darknet/coco9k.map", int).tolist()
    assert len(tree9k.around(nodes)[0]) == 1172


DEFAULTS = {key: shipped_config("predictor/yolo9000")[key] for key in DetectorSettings.model_fields}
PETS = WordTree.from_parents(
    {"animal": None, "car": None, "dog": "animal", "cat": "animal", "terrier": "dog", "pug": "dog"}
)


def detect(head, features, labels, **settings):
    options = prediction_options(DetectorSettings(**DEFAULTS | settings), head, labels)
    (detections,) = postprocess(head([features]), head, options)
    return describe_objects(detections, head.tree, ResizeTransform(), (200, 100))


def one_cell(*raw_boxes):
    return torch.tensor(np.concatenate(raw_boxes)).float().view(1, 1, 1, -1)


def name_objects(terrier=0.52, labels=range(6), untrained=(), **options):
    """One animal, seen by two anchors. P(animal) = 0.9, P(dog) = 0.72."""
    head = twins.passthrough_head(PETS, [[0.5, 0.5], [0.5, 0.55]], labelled_nodes=labels)
    first = [0, 0, 0, 0, 3, *np.log([0.9, 0.1, 0.8, 0.2, terrier, 1 - terrier])]
    second = [0, 0, 0, 0, 2, *np.log([0.99, 0.01, 0.99, 0.01, 0.99, 0.01])]
    label_nodes = {PETS.ids[node]: node for node in labels}
    return detect(head, one_cell(first, second), DataLabels(label_nodes, untrained), **{"threshold": 0.1} | options)


def test_one_object_gets_one_box_with_its_path():
    path = [{"label": "animal", "id": "animal", "probability": 0.9}, {"label": "dog", "id": "dog", "probability": 0.72}]
    assert name_objects() == [
        path[-1] | {"objectness": 0.9526, "score": 0.6859, "box": [50, 25, 150, 75], "path": path}
    ]


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"terrier": 0.9}, ["terrier"]),
        ({"terrier": 0.9, "labels": [PETS.find("dog")], "leaves": True}, ["dog"]),  # no breed was ever taught
        ({"tree_threshold": 0.95}, ["animal"]),
        ({"leaves": True}, ["terrier"]),
        ({"depth": 1}, ["animal"]),
        ({"depth": 9}, ["terrier"]),
        ({"classes": ["pug", "cat"]}, ["pug"]),
        ({"classes": "Cat"}, ["cat"]),
        ({"classes": ["animal", "dog", "terrier"]}, ["dog"]),
        ({"classes": ["car"]}, []),
        ({"threshold": 0.99}, []),
        ({"threshold": 0.68}, ["dog"]),
        ({"threshold": 0.69}, []),  # its objectness is 0.95, but its score 0.686
        ({"threshold": 0.35, "leaves": True}, ["terrier"]),
        ({"threshold": 0.36, "leaves": True}, []),
        ({"threshold": 0.86, "depth": 1}, []),
        ({"classes": "animal", "labels": [PETS.find("pug")]}, ["animal"]),  # a breed teaches what is above it
        ({"threshold": 0.99, "classes": ["dog"]}, []),
    ],
)
def test_choosing_how_specific_labels_are(options, labels):
    assert [found["label"] for found in name_objects(**options)] == labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["terier"]}, "Did you mean terrier"),
        ({"leaves": True, "depth": 2}, "one of"),
        ({"as_eval": True, "leaves": True}, "as_eval=true scores classes"),
        ({"classes": []}, "names no class"),
        ({"classes": ["dog", "pug"], "labels": [PETS.find("terrier")]}, "cannot find pug.*no training image"),
        ({"classes": "pug", "labels": [PETS.find("dog")]}, "cannot find pug"),
        ({"classes": "cat", "untrained": ["cat"]}, "cannot find cat"),
    ],
)
def test_mistaken_options(options, message):
    with pytest.raises(UserError, match=message):
        name_objects(**options)


def random_objects(seed, reach, **options):
    head = twins.random_head(seed, reach=reach)
    return detect(head, 2 * torch.randn(1, 3, 4, 6), DataLabels(head.tree.index), **options)


@pytest.mark.parametrize("options", [{"nms": "objects"}, {"nms": "classes"}, {"leaves": True}, {"depth": 2}])
@given(seed=twins.seeds, reach=st.sampled_from([1, 2]), threshold=st.sampled_from([0.10005, 0.30005, 0.60005]))
def test_a_threshold_only_drops_the_objects_that_score_less(options, seed, reach, threshold):
    """In the voting design, a score may be higher than its objectness."""
    everything = random_objects(seed, reach, threshold=0, **options)
    expected = [found for found in everything if found["score"] > threshold]
    kept = random_objects(seed, reach, threshold=threshold, **options)
    assert {(found["id"], *found["box"]) for found in kept} == {(found["id"], *found["box"]) for found in expected}


@pytest.mark.parametrize("reach", [1, 12])
@pytest.mark.parametrize(("objectness", "labels"), [(0.3, ["dog"]), (0.05, [])])
def test_by_default_a_label_only_class_shows_and_the_background_does_not(reach, objectness, labels):
    head = twins.passthrough_head(PETS, [[0.5, 0.5]], reach=reach)
    raw = [0, 0, 0, 0, *np.log([objectness / (1 - objectness), 0.9, 0.1, 0.7, 0.3, 0.5, 0.5])]
    objects = detect(head, one_cell(raw), DataLabels(PETS.index))
    assert [found["label"] for found in objects] == labels


@pytest.mark.parametrize("nms", ["objects", "classes"])
@given(seed=twins.seeds)
def test_a_cap_keeps_the_highest_scores(nms, seed):
    head = twins.random_head(seed)
    output = head([2 * torch.randn(2, 3, 4, 6)])
    options = Options(threshold=0.01, nms=nms, nms_iou=1, classes=ClassScorer(head, range(len(head.tree))))
    capped = postprocess(output, head, replace(options, max_detections=3))
    for few, everything in zip(capped, postprocess(output, head, options), strict=True):
        assert sorted(few.scores.tolist()) == sorted(everything.scores.tolist())[-3:]


@pytest.mark.parametrize(("as_eval", "count"), [(False, 2), (True, 1)])
def test_eval_cuts_boxes_to_the_input_before_nms(as_eval, count):
    """The two boxes have an IoU of 1/9, and both cover the whole input."""
    head = twins.passthrough_head(WordTree(["dog"], [-1]), [[1.0, 1.0], [3.0, 3.0]])
    features = one_cell([0, 0, 0, 0, 3, 0], [0, 0, 0, 0, 2, 0])
    assert len(detect(head, features, DataLabels({"dog": 0}), as_eval=as_eval)) == count


def test_a_box_moves_to_the_weighted_mean_of_those_that_overlap_it():
    boxes = torch.tensor([[[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.6], [0.7, 0.7, 1, 1]]])
    mean = [0, 0, 0.5, 0.52]  # the weights are 4 to 1
    assert_close(box_voting(boxes, torch.tensor([[0.8, 0.4, 0.5]])), torch.tensor([[mean, mean, [0.7, 0.7, 1, 1]]]))
