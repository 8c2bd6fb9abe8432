"""Random cases, and slow, obvious versions of the mathematics to check the fast ones against."""

import math

import numpy as np
import torch
from hypothesis import strategies as st

from espalier.loading.batches import Targets
from espalier.settings.components import shipped_config
from yolo9000.models.anchor_heads import AnchorHead, VotingHead
from yolo9000.models.loss import LossSettings, region_loss
from yolo9000.wordtree import WordTree

seeds = st.integers(0, 2**31)


def loss_settings(**changes):
    return LossSettings(**shipped_config("model/yolo9000")["loss"] | changes)


def loss_terms(head, features, targets, settings, with_prior):
    return region_loss(head([features]), head, targets, settings, with_prior)


def make_head(channels, anchors, tree, reach=1, labelled_nodes=None):
    if reach == 1:
        return AnchorHead(channels, anchors, tree, labelled_nodes)
    return VotingHead(channels, anchors, tree, labelled_nodes, reach=reach)


def random_tree(seed):
    """Flat, bushy or deep, perhaps with several roots, and with its nodes in no order."""
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 40)
    span = rng.choice([1, 3, 40])
    parents = [-1 if rng.random() < 0.15 else rng.integers(max(-1, node - span), node) for node in range(count)]
    place = rng.permutation(count)
    shuffled = [-1 if parents[node] < 0 else place[parents[node]] for node in np.argsort(place)]
    return WordTree([f"node{node}" for node in range(count)], shuffled)


def random_head(seed, channels=6, reach=1):
    torch.manual_seed(seed)
    head = make_head(channels, torch.rand(1 + seed % 3, 2) * 3 + 0.3, random_tree(seed), reach)
    torch.nn.init.normal_(head.class_bias)
    return head


def random_targets(seed, images, classes):
    rng = np.random.default_rng(seed)
    has_boxes = rng.random(images) < 0.6
    box_images = np.repeat(np.arange(images), rng.integers(0, 7, images) * has_boxes)
    corners = np.sort(rng.random((len(box_images), 2, 2)), axis=1).reshape(-1, 4) + np.array([0, 0, 0.002, 0.002])
    label_images = np.flatnonzero(~has_boxes)
    indices = (
        rng.integers(0, classes, len(box_images)),
        box_images,
        rng.integers(0, classes, len(label_images)),
        label_images,
    )
    return Targets(torch.tensor(corners).float(), *map(torch.tensor, indices))


def passthrough_head(tree, anchors, **options):
    """A head whose outputs are its inputs, so that darknet's recorded outputs can serve as features."""
    entries = 5 + len(tree)
    head = make_head(len(anchors) * entries, torch.tensor(anchors), tree, **options)
    rows = torch.eye(len(anchors) * entries).view(len(anchors), entries, -1)
    head.box_weight.data, head.class_weight.data = rows[:, :5].clone(), rows[:, 5:].clone()
    return head


def conditionals(tree, logits):
    result = torch.zeros_like(logits)
    for parent in set(tree.parents.tolist()):
        siblings = np.flatnonzero(tree.parents == parent)
        result[..., siblings] = logits[..., siblings].softmax(-1)
    return result


def ancestry(tree, node):
    return [] if node < 0 else [*ancestry(tree, tree.parents[node]), int(node)]


def probabilities(tree, logits):
    steps = conditionals(tree, logits)
    return torch.stack([steps[..., ancestry(tree, node)].prod(-1) for node in range(len(tree))], dim=-1)


def descent(tree, absolute, threshold):
    node = -1
    while len(children := np.flatnonzero(tree.parents == node)):
        best = children[absolute[children].argmax()]
        if node >= 0 and absolute[best] <= threshold:
            break
        node = best
    return int(node)


def dense_outputs(head, features):
    """(B, H, W, A, 5 + N): the whole last convolution."""
    weight = torch.cat([head.box_weight, head.class_weight], dim=1)
    return torch.einsum("bhwd,and->bhwan", features, weight) + torch.cat([head.box_bias, head.class_bias], dim=1)


def last_layer_of(detector, images):
    return dense_outputs(detector.head, detector.backbone_maps(images)[-1])


def iou(first, second):
    across = max(0, min(first[2], second[2]) - max(first[0], second[0]))
    down = max(0, min(first[3], second[3]) - max(first[1], second[1]))
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    return across * down / (areas - across * down)


def corners_of(raw, anchors, place):
    (row, column, anchor), (height, width) = place, raw.shape[:2]
    x, y = (column + raw[place][0].sigmoid().item()) / width, (row + raw[place][1].sigmoid().item()) / height
    w, h = (anchors[anchor] * raw[place][2:4].exp()).tolist()
    return [x - w / width / 2, y - h / height / 2, x + w / width / 2, y + h / height / 2]


def dense_loss(head, features, targets, settings, with_prior):
    """Box by box, from the whole head."""
    total = 0
    labels = dict(zip(targets.label_images.tolist(), targets.label_classes.tolist(), strict=True))
    for image, raw in enumerate(dense_outputs(head, features)):
        if image in labels:
            total += _label_image_loss(head, raw, labels[image], settings)
        else:
            is_here = targets.box_images == image
            objects = list(zip(targets.boxes[is_here].tolist(), targets.box_classes[is_here].tolist(), strict=True))
            total += _box_image_loss(head, raw, objects, settings, with_prior)
    return total


def _label_image_loss(head, raw, label, settings):
    objectness, absolute = raw[..., 4].sigmoid(), probabilities(head.tree, raw[..., 5:])[..., label]
    places = sorted(np.ndindex(raw.shape[:3]), key=lambda place: -objectness[place])

    def area(place):
        x1, y1, x2, y2 = np.clip(corners_of(raw, head.anchors, place), 0, 1)
        return (x2 - x1) * (y2 - y1)

    chosen = {
        "score": max(places, key=lambda place: objectness[place] * absolute[place]),
        "objectness": places[0],
        "largest": max(sorted(places[:8]), key=area),
    }[settings.label_rule]
    background = sum(objectness[place] ** 2 / 2 for place in places if place != chosen) * settings.label_background
    return background - absolute[chosen].log() + 5 / 2 * (0.3 - objectness[chosen]).clamp(min=0) ** 2


def _box_image_loss(head, raw, objects, settings, with_prior):
    height, width = raw.shape[:2]
    absolute, owners, total = probabilities(head.tree, raw[..., 5:]), {}, 0
    for box, label in objects:
        x, y = (box[0] + box[2]) / 2 * width, (box[1] + box[3]) / 2 * height
        w, h = (box[2] - box[0]) * width, (box[3] - box[1]) * height
        anchor = max(range(len(head.anchors)), key=lambda a: iou([0, 0, w, h], [0, 0, *head.anchors[a].tolist()]))
        wanted = [x % 1, y % 1, math.log(w / head.anchors[anchor, 0]), math.log(h / head.anchors[anchor, 1])]
        owners[int(y), int(x), anchor] = box, label, torch.tensor(wanted)
    for place in np.ndindex(raw.shape[:3]):
        offsets, objectness = torch.cat([raw[place][:2].sigmoid(), raw[place][2:4]]), raw[place][4].sigmoid()
        corners = corners_of(raw, head.anchors, place)
        if place in owners:
            box, label, wanted = owners[place]
            total += ((offsets - wanted) ** 2).sum() / 2 + 5 / 2 * (objectness - iou(corners, box)) ** 2
            total -= absolute[place][label].log()
            continue
        total += objectness**2 / 2 * all(iou(corners, box) <= 0.6 for box, _ in objects)
        total += with_prior * 0.01 / 2 * ((offsets - torch.tensor([0.5, 0.5, 0, 0])) ** 2).sum()
    return total
