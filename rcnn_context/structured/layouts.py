"""Scoring and choosing a layout: the set of an image's candidates that are switched on.

    S(A) = sum over i in A of (a[c_i] s_i + b[c_i]) + sum over i != j in A of w[c_i, c_j] . d(i, j)

The weights are one vector: a (C,), then b (C,), then w (P, 7) for the P class pairs that have weights.
S is linear in it: S = weights . psi(A).
"""

import numpy as np

from espalier.metrics.voc import IGNORED, NOTHING
from rcnn_context.relations import RELATIONS, compiled, corners, relations
from rcnn_context.structured.class_pairs import ABSENT, ClassPairs, pair_index

_RELATIONS = len(RELATIONS)


def weight_count(pairs: ClassPairs) -> int:
    return 2 * pairs.class_count + len(pairs.keys) * _RELATIONS


def pair_weights(weights: np.ndarray, class_count: int) -> np.ndarray:
    return weights[2 * class_count :].reshape(-1, _RELATIONS)


@compiled
def _pair_start(pair: int, class_count: int) -> int:
    return 2 * class_count + pair * _RELATIONS


@compiled
def greedy(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    objects: np.ndarray,
    weights: np.ndarray,
    pairs: ClassPairs,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Switch on the candidate of largest gain while that is positive. For one image.

    Returns each candidate's gain (when it was chosen, or at the end), which are chosen, and the layout's loss less
    the empty layout's. That loss is part of the gains: -1 for finding an object, +1 for a false positive or a
    duplicate. `objects` is what each candidate would claim; for plain inference all are IGNORED, which costs nothing.
    """
    count = len(scores)
    class_count = pairs.class_count
    gains, costs, chosen = np.empty(count), np.empty(count, np.int64), np.zeros(count, np.bool_)
    for i in range(count):
        gains[i] = weights[classes[i]] * scores[i] + weights[class_count + classes[i]]
        costs[i] = 0 if objects[i] == IGNORED else 1 if objects[i] == NOTHING else -1
    loss = 0
    while True:
        best, best_gain = -1, 0.0
        for i in range(count):
            if not chosen[i] and gains[i] + costs[i] > best_gain:
                best, best_gain = i, gains[i] + costs[i]
        if best < 0:
            return gains, chosen, loss
        chosen[best], new = True, corners(boxes, best)
        loss += costs[best]
        for i in range(count):
            if chosen[i]:
                continue
            if objects[i] == objects[best] >= 0:
                costs[i] = 1
            there = pair_index(pairs, classes[best], classes[i])
            back = pair_index(pairs, classes[i], classes[best])
            holds_there = 0 if there == ABSENT else relations(new, corners(boxes, i))
            holds_back = 0 if back == ABSENT else relations(corners(boxes, i), new)
            gain = gains[i]
            for bit in range(_RELATIONS):
                if holds_there >> bit & 1:
                    gain += weights[_pair_start(there, class_count) + bit]
                if holds_back >> bit & 1:
                    gain += weights[_pair_start(back, class_count) + bit]
            gains[i] = gain


@compiled
def infer(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    pairs: ClassPairs,
) -> np.ndarray:
    """The gain of every candidate of many images. Those with a positive gain are the chosen layout."""
    gains = np.empty(len(scores))
    for image in range(len(starts) - 1):
        a, b = starts[image], starts[image + 1]
        own = greedy(boxes[a:b], scores[a:b], classes[a:b], np.full(b - a, IGNORED), weights, pairs)[0]
        for i in range(a, b):
            gains[i] = own[i - a]
    return gains


@compiled
def _add_psi(
    psi: np.ndarray,
    touched: list[int],
    sign: float,
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    on: np.ndarray,
    pairs: ClassPairs,
) -> None:
    """psi += sign * psi(A), for the layout A that switches `on` these candidates of one image.

    `touched` gains every column that may have ceased to be 0. `pairs` must hold all class pairs of the layout.
    """
    members = [i for i in range(len(on)) if on[i]]
    for i in members:
        for column, value in ((classes[i], scores[i]), (pairs.class_count + classes[i], 1.0)):
            touched.append(column)
            psi[column] += sign * value
        for j in members:
            if i == j:
                continue
            holds = relations(corners(boxes, i), corners(boxes, j))
            start = _pair_start(pair_index(pairs, classes[i], classes[j]), pairs.class_count)
            for bit in range(_RELATIONS):
                if holds >> bit & 1:
                    if psi[start + bit] == 0:
                        touched.append(start + bit)
                    psi[start + bit] += sign


@compiled
def worst_layouts(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    starts: np.ndarray,
    objects: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    pairs: ClassPairs,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each image, the layout H of highest loss(Y, H) + S(H), with Y the layout that `truth` switches on.

    Returns the rows psi(Y) - psi(H) as a sparse matrix's values, columns and row starts; and the losses.
    """
    images = len(starts) - 1
    losses = np.empty(images)
    row_starts = np.zeros(images + 1, np.int64)
    psi = np.zeros(len(weights))
    values, columns, touched = [0.0][:0], [0][:0], [0][:0]  # empty lists whose types numba can tell
    for image in range(images):
        a, b = starts[image], starts[image + 1]
        _, worst, loss = greedy(boxes[a:b], scores[a:b], classes[a:b], objects[a:b], weights, pairs)
        losses[image] = loss + truth[a:b].sum()  # the empty layout misses every object
        _add_psi(psi, touched, 1.0, boxes[a:b], scores[a:b], classes[a:b], truth[a:b], pairs)
        _add_psi(psi, touched, -1.0, boxes[a:b], scores[a:b], classes[a:b], worst, pairs)
        for column in touched:
            if psi[column] != 0:
                values.append(psi[column])
                columns.append(column)
                psi[column] = 0
        touched.clear()
        row_starts[image + 1] = len(values)
    return np.array(values), np.array(columns), row_starts, losses
