"""The anchor-free head, its neck and its loss, against slow and obvious twins."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import box_iou, generalized_box_iou, roi_align

from espalier.loading.batches import Targets
from espalier.training.schedules import layer_rates
from tests import twins
from yolo9000.models import aligned_loss as aligned
from yolo9000.models.anchor_free_head import AnchorFreeHead
from yolo9000.models.fine_neck import STEEPNESS, RunLengths
from yolo9000.models.refiner import sample_boxes
from yolo9000.models.refiner_loss import match_proposals, refiner_loss
from yolo9000.postprocess import Options, postprocess
from yolo9000.wordtree import WordTree

ROWS, COLUMNS, IMAGES = 3, 5, 4
TREE = WordTree(["animal", "car", "dog", "cat"], [-1, -1, 0, 0], ["animal", "car", "dog", "cat"])


def random_case(seed):
    torch.manual_seed(seed)
    head = AnchorFreeHead(6, 3, 4, TREE, None)
    with torch.no_grad():
        for weight in head.parameters():
            weight.normal_(std=0.4)
    maps = [torch.randn(IMAGES, 2 * ROWS, 2 * COLUMNS, 4), *(torch.randn(IMAGES, ROWS, COLUMNS, n) for n in (3, 6))]
    return head, maps, twins.random_targets(seed, IMAGES, len(TREE))


def plain_assignment(output, targets, positives):
    """The quality of each (target, image, box)."""
    chosen = {}
    for target, (box, image) in enumerate(zip(targets.boxes, targets.box_images.tolist(), strict=True)):
        half_sides = ((box[2:] - box[:2]) / 2).maximum(torch.tensor([0.4 / COLUMNS, 0.4 / ROWS]))
        inside = [
            k for k, point in enumerate(output.points) if ((point - (box[:2] + box[2:]) / 2).abs() < half_sides).all()
        ]
        ious = box_iou(output.boxes[image], box[None])[:, 0].tolist()
        alignment = {k: output.objectness[image, k].item() ** 0.5 * (ious[k] + 1e-3) ** 6 for k in inside}
        for k in sorted(inside, key=alignment.get, reverse=True)[:positives]:
            chosen[target, image, k] = (ious[k], alignment[k])
    won = {
        key: value
        for key, value in chosen.items()
        if value[0] >= max(rival[0] for other, rival in chosen.items() if other[1:] == key[1:])
    }
    quality = {}
    for key, (_, alignment) in won.items():
        best_iou, best_alignment = map(
            max, zip(*(value for other, value in won.items() if other[0] == key[0]), strict=True)
        )
        quality[key] = alignment / best_alignment * best_iou
    return quality


@given(st.integers(0, 10_000))
def test_the_loss_equals_a_loop_over_targets_and_boxes(seed):
    head, maps, targets = random_case(seed)
    settings = twins.loss_settings(positives=3, label_rule="objectness", label_background=False, coordinate_scale=2)
    output = head(maps)
    terms = aligned.aligned_loss(output, head, targets, settings, start=0)

    log_probabilities = head.softmax(maps[2].flatten(1, 2) @ head.class_weight[0].T + head.class_bias[0])
    quality = plain_assignment(output, targets, 3)
    expected = dict.fromkeys(terms, 0.0)
    wanted = {(image, k): 0 for image in range(IMAGES) if image not in targets.label_images for k in range(60)}
    for (target, image, k), weight in quality.items():
        giou = generalized_box_iou(output.boxes[image, k][None], targets.boxes[target][None]).item()
        expected["coordinates"] += 2 * weight * (1 - giou)
        expected["class"] -= weight * log_probabilities[image, k // 4, targets.box_classes[target]].item()
        wanted[image, k] = max(weight, wanted[image, k])
    for image, label in zip(targets.label_images.tolist(), targets.label_classes, strict=True):
        for k in output.objectness[image].topk(3).indices.tolist():
            expected["label_class"] -= 0.5 * log_probabilities[image, k // 4, label].item()
            if output.objectness[image, k] < 0.3:
                wanted[image, k] = 0.3
    for place, value in wanted.items():
        objectness = output.objectness[place].item()
        expected["object"] -= value * math.log(objectness) + (1 - value) * math.log(1 - objectness)

    total = max(1, sum(quality.values()) + 0.5 * 3 * len(targets.label_images))
    assert {name: term.item() * total for name, term in terms.items()} == pytest.approx(expected, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("rule", ["score", "objectness", "largest"])
def test_a_batch_without_targets_still_reaches_every_weight(rule):
    head, maps, targets = random_case(0)
    nothing = Targets(*(column[:0] for column in targets))
    output, settings = head(maps), twins.loss_settings(label_rule=rule)
    terms = aligned.aligned_loss(output, head, nothing, settings, start=1) | refiner_loss(
        output, head, nothing, settings
    )
    assert all(
        gradient.isfinite().all() for gradient in torch.autograd.grad(sum(terms.values()), list(head.parameters()))
    )


def test_each_of_a_crowd_of_tiny_objects_is_assigned_a_box():
    head = AnchorFreeHead(6, 3, 4, TREE, None)
    output = head([torch.zeros(1, 60, 60, 4), torch.zeros(1, 30, 30, 3), torch.zeros(1, 30, 30, 6)])
    corners = torch.cartesian_prod(torch.arange(20) / 20, torch.arange(20) / 20) + 0.011
    zeros = torch.zeros(400, dtype=torch.long)
    targets = Targets(torch.cat([corners, corners + 0.004], 1), zeros, zeros, zeros[:0], zeros[:0])
    assert (aligned.assign_aligned(output, targets, 9, start=1).quality.amax(1) >= 0.3).all()


def test_a_position_of_the_fine_map_gives_the_box_around_it_and_the_class_of_its_cell():
    head = AnchorFreeHead(1, 1, 1, TREE, None).requires_grad_(False)
    head.box_layer.weight[:, 0] = torch.tensor([20.0, 0, 0, 0, 0])
    head.box_layer.bias[1:] = (torch.tensor([1, 0.5, 0.25, 1]) + 0.5).log()
    head.class_weight[0, :, 0] = torch.tensor([0.0, 9, 0, 0])
    fine_map, cells = torch.zeros(1, 2 * ROWS, 2 * COLUMNS, 1), -torch.ones(1, ROWS, COLUMNS, 1)
    fine_map[0, 3, 6] = cells[0, 1, 3] = 1

    head.refiner.output.weight.zero_()

    (found,) = postprocess(
        head.finish(head([fine_map, cells, cells])), head, Options(threshold=0.5, nms="objects", nms_iou=0.5)
    )
    assert_close(found.boxes * torch.tensor([COLUMNS, ROWS] * 2), torch.tensor([[2.25, 1.25, 3.5, 2.75]]))
    assert found.classes.tolist() == [TREE.index["car"]]


@given(st.integers(0, 10_000))
def test_run_lengths_equal_a_walk_from_each_cell(seed):
    torch.manual_seed(seed)
    layer, features = RunLengths(3, 2), torch.randn(1, 4, 6, 3)
    measured = layer(features)[0].exp()
    directions = torch.nn.functional.normalize(layer.projection(features[0]), dim=-1)

    def walk(cell, others):
        length, chance = 0.5, 1
        for other in others:
            chance = chance * ((cell @ other - layer.levels) * STEEPNESS).sigmoid()
            length = length + chance
        return length

    row, column = 1 + seed % 2, 1 + seed % 4
    ways = [directions[row, column + 1 :], directions[row, :column].flip(0)]
    ways += [directions[row + 1 :, column], directions[:row, column].flip(0)]
    for first_channel, others in zip((0, 3, 12, 15), ways, strict=True):
        assert_close(measured[row, column, first_channel : first_channel + 3], walk(directions[row, column], others))


def test_a_box_is_sampled_where_roi_align_samples_it():
    torch.manual_seed(0)
    feature_map, box = torch.randn(1, 10, 16, 3), torch.tensor([0.2, 0.3, 0.7, 0.8])
    in_cells = box[None] * torch.tensor([16, 10, 16, 10])
    expected = roi_align(feature_map.permute(0, 3, 1, 2), [in_cells], 5, sampling_ratio=1, aligned=True)
    assert_close(sample_boxes(feature_map, box[None, None], reach=0.4, grid=5)[0], expected.flatten(2).mT)


@given(st.integers(0, 10_000))
def test_each_proposal_is_matched_with_the_closest_target_of_its_own_image(seed):
    head, maps, targets = random_case(seed)
    proposals = head(maps).boxes
    matches = match_proposals(proposals, targets)
    for image in range(IMAGES):
        is_own = targets.box_images == image
        if not is_own.any():
            assert not matches.ious[image].any()
            continue
        ious, rows = box_iou(proposals[image], targets.boxes[is_own]).max(1)
        assert_close(matches.ious[image], ious)
        assert_close(matches.boxes[image][ious > 0], targets.boxes[is_own][rows][ious > 0])


def test_earlier_layers_learn_more_slowly():
    network = torch.nn.Sequential(*(torch.nn.Linear(1, 1) for _ in range(12)))
    rates = layer_rates(network, 0.1, 0.5)
    assert [rates[layer.weight] for layer in network] == [0.1 * 0.5**depth for depth in range(11, -1, -1)]
