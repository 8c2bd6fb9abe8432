"""Scoring and choosing a layout: the set A of an image's candidates that are taken for objects.

With the class c, the detector's score s and the spatial relations d, a layout scores

    S(A) = sum over i in A of (a[c_i] s_i + b[c_i]) + sum over i != j in A of w[c_i, c_j] . d(i, j)

The weights are one vector: a (C,), then b (C,), then w (P, 7) for the P class pairs that have weights. S is linear in
that vector, S(A) = weights . psi(A), and psi(A) is called the layout's feature vector.

The arguments `boxes`, `scores`, `classes` and `starts` are the fields of `Candidates`, and `objects` that of `Matches`.
"""

import numpy as np

from espalier.metrics.voc import IGNORED, NOTHING
from rcnn_context.compilation import compiled
from rcnn_context.geometry import corners
from rcnn_context.relations import RELATIONS, relations
from rcnn_context.structured.class_pairs import ABSENT, ClassPairs, pair_index

RELATION_COUNT = len(RELATIONS)

# How choosing a candidate changes the loss, which counts misses, false positives and duplicates.
FINDS_AN_OBJECT = -1
IS_FALSE_OR_DUPLICATE = 1


def weight_count(pairs: ClassPairs) -> int:
    return 2 * pairs.class_count + len(pairs.keys) * RELATION_COUNT


def class_weights(weights: np.ndarray, class_count: int) -> np.ndarray:
    """(2 C,) The part of the weight vector that holds a and b."""
    return weights[: 2 * class_count]


def pair_weights(weights: np.ndarray, class_count: int) -> np.ndarray:
    """(P, 7) The part of the weight vector that holds w."""
    return weights[2 * class_count :].reshape(-1, RELATION_COUNT)


@compiled
def _first_weight_of_pair(pair: int, class_count: int) -> int:
    return 2 * class_count + pair * RELATION_COUNT


@compiled
def greedy_layout(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    objects: np.ndarray,
    weights: np.ndarray,
    pairs: ClassPairs,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Add one image's candidates to a layout, the best first, for as long as that raises score plus loss.

    For plain inference, pass `objects` that are all IGNORED. The loss is then always 0.

    Returns:
        gains: (N,) What each candidate added to S when it was chosen, or what it would add to the final layout.
        is_chosen: (N,) The layout.
        loss: The layout's loss, less that of the empty layout.
    """
    count = len(scores)
    class_count = pairs.class_count
    is_chosen = np.zeros(count, np.bool_)
    gains = np.empty(count)
    loss_changes = np.empty(count, np.int64)
    for i in range(count):
        gains[i] = weights[classes[i]] * scores[i] + weights[class_count + classes[i]]
        if objects[i] == IGNORED:
            loss_changes[i] = 0
        elif objects[i] == NOTHING:
            loss_changes[i] = IS_FALSE_OR_DUPLICATE
        else:
            loss_changes[i] = FINDS_AN_OBJECT

    loss = 0
    while True:
        best = -1
        best_increase = 0.0
        for i in range(count):
            if not is_chosen[i] and gains[i] + loss_changes[i] > best_increase:
                best = i
                best_increase = gains[i] + loss_changes[i]
        if best < 0:
            return gains, is_chosen, loss
        is_chosen[best] = True
        loss += loss_changes[best]

        # Each candidate that is left now has one more box to be related to, in both directions.
        best_box = corners(boxes, best)
        for i in range(count):
            if is_chosen[i]:
                continue
            if objects[best] >= 0 and objects[i] == objects[best]:
                loss_changes[i] = IS_FALSE_OR_DUPLICATE
            forward_pair = pair_index(pairs, classes[best], classes[i])
            backward_pair = pair_index(pairs, classes[i], classes[best])
            forward_relations = 0 if forward_pair == ABSENT else relations(best_box, corners(boxes, i))
            backward_relations = 0 if backward_pair == ABSENT else relations(corners(boxes, i), best_box)
            gain = gains[i]
            for bit in range(RELATION_COUNT):
                if (forward_relations >> bit) & 1:
                    gain += weights[_first_weight_of_pair(forward_pair, class_count) + bit]
                if (backward_relations >> bit) & 1:
                    gain += weights[_first_weight_of_pair(backward_pair, class_count) + bit]
            gains[i] = gain


@compiled
def layout_gains(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    pairs: ClassPairs,
) -> np.ndarray:
    """(M,) The gain of every candidate of many images. Those with a positive gain are the chosen layouts."""
    gains = np.empty(len(scores))
    for image in range(len(starts) - 1):
        start = starts[image]
        end = starts[image + 1]
        no_objects = np.full(end - start, IGNORED)
        image_gains, _, _ = greedy_layout(
            boxes[start:end], scores[start:end], classes[start:end], no_objects, weights, pairs
        )
        for i in range(start, end):
            gains[i] = image_gains[i - start]
    return gains


@compiled
def worst_layouts(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    starts: np.ndarray,
    objects: np.ndarray,
    is_target: np.ndarray,
    weights: np.ndarray,
    pairs: ClassPairs,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Find each image's layout H of the highest loss(Y, H) + S(H). Y is the right layout, which `is_target` (M,) marks.

    Returns:
        The values, columns and row starts of a sparse matrix with one row psi(Y) - psi(H) for each image; and the
        losses, (images,).
    """
    image_count = len(starts) - 1
    losses = np.empty(image_count)
    row_starts = np.zeros(image_count + 1, np.int64)
    # Numba tells the type of these empty lists from the slices.
    values = [0.0][:0]
    columns = [0][:0]
    touched_columns = [0][:0]
    row = np.zeros(len(weights))  # cleared through `touched_columns`, because nearly all of it stays 0

    for image in range(image_count):
        span = slice(starts[image], starts[image + 1])
        image_boxes = boxes[span]
        image_scores = scores[span]
        image_classes = classes[span]
        is_in_target = is_target[span]
        _, is_in_worst, loss = greedy_layout(image_boxes, image_scores, image_classes, objects[span], weights, pairs)
        losses[image] = loss + is_in_target.sum()  # the empty layout misses every object

        _add_psi(row, touched_columns, 1.0, image_boxes, image_scores, image_classes, is_in_target, pairs)
        _add_psi(row, touched_columns, -1.0, image_boxes, image_scores, image_classes, is_in_worst, pairs)
        for column in touched_columns:
            if row[column] != 0:
                values.append(row[column])
                columns.append(column)
                row[column] = 0
        touched_columns.clear()
        row_starts[image + 1] = len(values)
    return np.array(values), np.array(columns), row_starts, losses


@compiled
def _add_psi(
    row: np.ndarray,
    touched_columns: list[int],
    sign: float,
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    is_chosen: np.ndarray,
    pairs: ClassPairs,
) -> None:
    """row += sign * psi(A), for the layout A of one image that `is_chosen` marks.

    Every column that may have ceased to be 0 joins `touched_columns`. `pairs` must hold all class pairs of the layout.
    """
    members = [i for i in range(len(is_chosen)) if is_chosen[i]]
    for i in members:
        slope_column = classes[i]
        bias_column = pairs.class_count + classes[i]
        row[slope_column] += sign * scores[i]
        row[bias_column] += sign
        touched_columns.append(slope_column)
        touched_columns.append(bias_column)

        for j in members:
            if i == j:
                continue
            relation_bits = relations(corners(boxes, i), corners(boxes, j))
            first_column = _first_weight_of_pair(pair_index(pairs, classes[i], classes[j]), pairs.class_count)
            for bit in range(RELATION_COUNT):
                if (relation_bits >> bit) & 1:
                    column = first_column + bit
                    if row[column] == 0:
                        touched_columns.append(column)
                    row[column] += sign
