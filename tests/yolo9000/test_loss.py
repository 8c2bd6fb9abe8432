import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import generalized_box_iou_loss

from espalier.loading.batches import Targets
from tests import twins
from yolo9000.hierarchy.tree_files import read_tree
from yolo9000.wordtree import WordTree

# `tree_collision` records a quirk of darknet that we do not copy: there the later target wins only in part.
CASES = [
    "tree_burnin",
    "tree_after",
    "tree_classonly_burnin",
    "tree_classonly_after",
    "tree_map",
    "tree_plain",
    "flat_after",
]


def recorded_targets(table, class_map):
    is_label = table[..., 0] > 1000
    box_images, rows = np.nonzero((table[..., 0] > 0) & ~is_label)
    centres, sides, classes = np.split(table[box_images, rows], [2, 4], axis=1)
    classes = np.array(class_map or range(20))[classes[:, 0].astype(int)]
    label_images = np.flatnonzero(is_label[:, 0])
    corners = np.hstack([centres - sides / 2, centres + sides / 2])
    return Targets(
        *map(torch.tensor, (corners, classes, box_images, table[label_images, 0, 4].astype(int), label_images))
    )


@pytest.mark.parametrize("version", ["delta_raw_2017", "delta_raw"])
@pytest.mark.parametrize("name", CASES)
def test_gradients_match_darknet(shared, name, version):
    folder = shared / "reference/darknet"
    recorded, case = np.load(folder / "region.npz"), json.loads((folder / "region.json").read_text())["cases"][name]
    tree = read_tree(folder / "small.tree") if case["tree"] else WordTree(list("abcdef"), [-1] * 6)
    later = {"favour_small_boxes": True, "label_objectness": 0} if version == "delta_raw" else {}
    settings = twins.loss_settings(match_anchors=case["bias_match"], rescore=case["rescore"], **later)
    raw = torch.tensor(recorded[f"{name}.raw"], requires_grad=True)

    head, targets = (
        twins.passthrough_head(tree, recorded["anchors"]),
        recorded_targets(recorded[f"{name}.truths"], case["map"]),
    )
    terms = twins.loss_terms(head, raw.permute(0, 2, 3, 1), targets, settings, case["seen"] < settings.prior_images)
    sum(terms.values()).backward()

    np.testing.assert_allclose(-raw.grad, recorded[f"{name}.{version}"], atol=1e-5)


@pytest.mark.parametrize("rule", ["score", "objectness", "largest"])
@given(seed=twins.seeds, with_prior=st.booleans(), background=st.booleans())
def test_partial_head_equals_a_dense_one(rule, seed, with_prior, background):
    head = twins.random_head(seed)
    features, targets = torch.randn(3, 2, 3, 6, requires_grad=True), twins.random_targets(seed, 3, len(head.tree))
    settings, inputs = twins.loss_settings(label_rule=rule, label_background=background), [features, *head.parameters()]

    ours = sum(twins.loss_terms(head, features, targets, settings, with_prior).values())
    dense = twins.dense_loss(head, features, targets, settings, with_prior)

    assert_close(ours, dense, rtol=1e-5, atol=1e-4)
    assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(dense, inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("labels", [[], [0]], ids=["an empty image", "a label-only image"])
def test_every_parameter_gets_a_gradient_without_boxes(labels):
    head, nothing, label = (
        twins.random_head(1),
        torch.zeros(0, dtype=torch.long),
        torch.tensor(labels, dtype=torch.long),
    )
    targets = Targets(torch.zeros(0, 4), nothing, nothing, label, label)
    sum(twins.loss_terms(head, torch.randn(1, 2, 2, 6), targets, twins.loss_settings(), True).values()).backward()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in head.parameters())


@given(twins.seeds, st.integers(2, 9))
def test_the_modern_loss_equals_its_slow_twin(seed, positives):
    head, features = twins.random_head(seed, reach=4), torch.randn(3, 4, 5, 6)
    targets = twins.random_targets(seed, 3, len(head.tree))
    changes = {"positives": positives, "coordinates": "giou", "ignore_iou": 1, "label_background": False}
    terms = twins.loss_terms(head, features, targets, twins.loss_settings(**changes), False)
    raw, owners, expected = twins.dense_outputs(head, features), {}, dict.fromkeys(terms, 0)
    chances = twins.probabilities(head.tree, raw[..., 5:])

    def missed(logit, wanted):
        return (logit.sigmoid() - wanted) ** 2 / 2

    objects = list(
        zip(targets.boxes * torch.tensor([5, 4, 5, 4]), targets.box_classes, targets.box_images.tolist(), strict=True)
    )
    for rank in reversed(range(positives)):
        for box, label, image in objects:
            (x, y), shape = ((box[:2] + box[2:]) / 2).tolist(), (box[2:] - box[:2]).tolist()
            cells = [(int(y) + down, int(x) + across) for down in (-1, 0, 1) for across in (-1, 0, 1)]
            row, column = sorted(cells, key=lambda cell: math.dist(cell, (y - 0.5, x - 0.5)))[rank]
            anchor = np.argmax([twins.iou([0, 0, *shape], [0, 0, *one]) for one in head.anchors.tolist()])
            owners[image, min(max(row, 0), 3), min(max(column, 0), 4), int(anchor)] = box, label
    for place in np.ndindex(raw.shape[:4]):
        if place in owners:
            (box, label), own = owners[place], raw[place]
            centre = torch.tensor([place[2], place[1]]) + 0.5 + 4 * (own[:2].sigmoid() - 0.5)
            half = head.anchors[place[3]] * own[2:4].exp() / 2
            found = torch.cat([centre - half, centre + half])
            expected["coordinates"] += generalized_box_iou_loss(found, box)
            expected["object"] += 5 * missed(own[4], twins.iou(found.tolist(), box.tolist()))
            expected["class"] -= chances[place][label].log()
        elif place[0] not in targets.label_images:
            expected["background"] += missed(raw[place][4], 0)
    for image, label in zip(targets.label_images, targets.label_classes, strict=True):
        logits, own = raw[image, ..., 4].flatten(), chances[image, ..., label].flatten()
        for box in (logits.sigmoid() * own).topk(positives).indices:
            expected["label_class"] -= own[box].log()
            expected["label_object"] += 5 * missed(logits[box], 0.3) * (logits[box].sigmoid() < 0.3)
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(
        {name: torch.as_tensor(term).item() for name, term in expected.items()}, rel=1e-3, abs=1e-4
    )
