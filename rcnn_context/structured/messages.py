"""What the other boxes of its image tell a candidate in one round of the mean-field model.

A message is a sender's probability times the grade of one of its relations to the candidate. Messages of one kind are
summed. The sum then passes through a logarithm, so that ten people say little more than three.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from espalier.records import Candidates
from rcnn_context.compilation import compiled
from rcnn_context.geometry import corners
from rcnn_context.relations import GRADED_RELATIONS, RELATIONS, graded_relations, relations

MOST_SENDERS = 12  # the likeliest boxes of an image
LEAST_SENDER = 0.02  # a less likely box sends nothing
SATURATION = 3  # the sum x becomes log(1 + SATURATION x)

# All classes share a weight for each relation, and for each of these kinds of sender:
LIKELIER_OF_ITS_CLASS = 0
LESS_LIKELY_OF_ITS_CLASS = 1
OTHER_CLASS = 2
RELATION_COUNT = len(RELATIONS)
GRADE_COUNT = RELATION_COUNT + len(GRADED_RELATIONS)
SHARED_COUNT = 3 * GRADE_COUNT

# Two different classes also have weights of their own, for the seven relations and for sharing an image at all.
PAIR_RELATIONS = (*RELATIONS, "in an image with")
PAIR_RELATION_COUNT = len(PAIR_RELATIONS)


class Messages(NamedTuple):
    shared: np.ndarray  # (N, SHARED_COUNT)
    # One entry for each message between different classes:
    rows: np.ndarray  # its candidate, from 0 to N
    keys: np.ndarray  # (the candidate's class * classes + the sender's class) * PAIR_RELATION_COUNT + the relation
    values: np.ndarray

    @classmethod
    def to(
        cls, rows: np.ndarray, candidates: Candidates, marginals: np.ndarray, class_count: int, between_classes: bool
    ) -> Messages:
        """Those that reach the N candidates in `rows`, which ascend. `marginals` has every candidate's probability."""
        boxes, _, classes, starts = candidates
        row_starts = np.searchsorted(rows, starts)
        shared, *pairs = _gather(boxes, marginals, classes, starts, rows, row_starts, class_count, between_classes)
        return cls(np.log1p(SATURATION * shared), *pairs)

    def of_pairs(self, known_keys: np.ndarray) -> sparse.csr_array:
        """(N, known keys) The keys ascend. Messages with other keys are left out."""
        columns = np.searchsorted(known_keys, self.keys)
        is_known = np.append(known_keys, -1)[columns] == self.keys
        entries = (self.values[is_known], (self.rows[is_known], columns[is_known]))
        return (SATURATION * sparse.csr_array(entries, (len(self.shared), len(known_keys)))).log1p()


@compiled
def _gather(
    boxes: np.ndarray,
    marginals: np.ndarray,
    classes: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    row_starts: np.ndarray,
    class_count: int,
    between_classes: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    shared = np.zeros((len(rows), SHARED_COUNT))
    # Numba tells the type of these empty lists from the slices.
    pair_rows = [0][:0]
    keys = [0][:0]
    values = [0.0][:0]
    for image in range(len(starts) - 1):
        senders = starts[image] + np.argsort(-marginals[starts[image] : starts[image + 1]], kind="mergesort")
        for row in range(row_starts[image], row_starts[image + 1]):
            i = rows[row]
            box = corners(boxes, i)
            for j in senders[:MOST_SENDERS]:
                is_other_class = classes[j] != classes[i]
                if j == i or marginals[j] < LEAST_SENDER or (is_other_class and not between_classes):
                    continue
                if is_other_class:
                    kind = OTHER_CLASS
                elif marginals[j] > marginals[i] or (marginals[j] == marginals[i] and j < i):
                    kind = LIKELIER_OF_ITS_CLASS
                else:
                    kind = LESS_LIKELY_OF_ITS_CLASS

                for index, grade in enumerate(graded_relations(box, corners(boxes, j))):
                    shared[row, kind * GRADE_COUNT + RELATION_COUNT + index] += marginals[j] * grade
                bits = relations(box, corners(boxes, j)) | 1 << RELATION_COUNT
                for bit in range(PAIR_RELATION_COUNT):
                    if not (bits >> bit) & 1:
                        continue
                    if bit < RELATION_COUNT:
                        shared[row, kind * GRADE_COUNT + bit] += marginals[j]
                    if is_other_class:
                        pair_rows.append(row)
                        keys.append((classes[i] * class_count + classes[j]) * PAIR_RELATION_COUNT + bit)
                        values.append(marginals[j])
    return shared, np.array(pair_rows), np.array(keys), np.array(values)
