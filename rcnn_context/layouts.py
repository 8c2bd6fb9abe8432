"""Scoring and choosing a layout: the set of a picture's candidates that are switched on.

    S(A) = sum over i in A of (a[c_i] s_i + b[c_i]) + sum over i != j in A of w[c_i, c_j] . d(i, j)

The weights are one vector: a (C,), then b (C,), then w (C, C, 7). S is linear in it: S = weights . psi(A).
"""

import numpy as np

from espalier.metrics.voc import IGNORED, NOTHING
from rcnn_context.relations import RELATIONS, compiled, corners, relations

_RELATIONS = len(RELATIONS)


def weight_count(class_count: int) -> int:
    return 2 * class_count + class_count**2 * _RELATIONS


def pair_weights(weights: np.ndarray, class_count: int) -> np.ndarray:
    return weights[2 * class_count :].reshape(class_count, class_count, _RELATIONS)


@compiled
def _pair_start(first: int, second: int, class_count: int) -> int:
    return 2 * class_count + (first * class_count + second) * _RELATIONS


@compiled
def greedy(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    objects: np.ndarray,
    weights: np.ndarray,
    class_count: int,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Switch on the candidate of largest gain while that is positive. For one picture.

    Returns each candidate's gain (when it was chosen, or at the end), which are chosen, and the layout's loss less
    the empty layout's. That loss is part of the gains: -1 for finding an object, +1 for a false positive or a
    duplicate. `objects` is what each candidate would claim; for plain inference all are IGNORED, which costs nothing.
    """
    count = len(scores)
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
            there, back = relations(new, corners(boxes, i)), relations(corners(boxes, i), new)
            there_start = _pair_start(classes[best], classes[i], class_count)
            back_start = _pair_start(classes[i], classes[best], class_count)
            for bit in range(_RELATIONS):
                gains[i] += (there >> bit & 1) * weights[there_start + bit]
                gains[i] += (back >> bit & 1) * weights[back_start + bit]


@compiled
def infer(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    class_count: int,
) -> np.ndarray:
    """The gain of every candidate of many pictures. Those with a positive gain are the chosen layout."""
    gains = np.empty(len(scores))
    for picture in range(len(starts) - 1):
        a, b = starts[picture], starts[picture + 1]
        own = greedy(boxes[a:b], scores[a:b], classes[a:b], np.full(b - a, IGNORED), weights, class_count)[0]
        for i in range(a, b):
            gains[i] = own[i - a]
    return gains


@compiled
def add_psi(
    psi: np.ndarray,
    sign: float,
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    on: np.ndarray,
    class_count: int,
) -> None:
    """psi += sign * psi(A), for the layout A that switches `on` these candidates of one picture."""
    members = [i for i in range(len(on)) if on[i]]
    for i in members:
        psi[classes[i]] += sign * scores[i]
        psi[class_count + classes[i]] += sign
        for j in members:
            if i != j:
                found, start = (
                    relations(corners(boxes, i), corners(boxes, j)),
                    _pair_start(classes[i], classes[j], class_count),
                )
                for bit in range(_RELATIONS):
                    psi[start + bit] += sign * (found >> bit & 1)


@compiled
def worst_layouts(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    starts: np.ndarray,
    objects: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    class_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each picture, the layout H of highest loss(Y, H) + S(H), with Y the layout that `truth` switches on.

    Returns the rows psi(Y) - psi(H) as a sparse matrix's values, columns and row starts; and the losses.
    """
    pictures = len(starts) - 1
    losses, row_starts, psi = np.empty(pictures), np.zeros(pictures + 1, np.int64), np.zeros(len(weights))
    values, columns = [0.0][:0], [0][:0]
    for picture in range(pictures):
        a, b = starts[picture], starts[picture + 1]
        _, worst, loss = greedy(boxes[a:b], scores[a:b], classes[a:b], objects[a:b], weights, class_count)
        losses[picture] = loss + truth[a:b].sum()  # the empty layout misses every object
        add_psi(psi, 1.0, boxes[a:b], scores[a:b], classes[a:b], truth[a:b], class_count)
        add_psi(psi, -1.0, boxes[a:b], scores[a:b], classes[a:b], worst, class_count)
        for column in range(len(psi)):
            if psi[column] != 0:
                values.append(psi[column])
                columns.append(column)
                psi[column] = 0
        row_starts[picture + 1] = len(values)
    return np.array(values), np.array(columns), row_starts, losses
