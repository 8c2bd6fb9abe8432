"""The kinds of a detector's errors, and the mAP that each costs, as TIDE defines them (Bolya et al., 2020).

Shapes count M detections, N objects and C classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from espalier.records import BoxTable, Candidates, Records
from espalier.vision.boxes import Overlaps, overlaps

HIT_IOU = 0.5
BACKGROUND_IOU = 0.1
RECALL_LEVELS = np.arange(101) / 100  # at which COCO reads the precision


class Kind(IntEnum):
    HIT = 0
    WRONG_CLASS = 1
    POOR_BOX = 2
    BOTH = 3
    DUPLICATE = 4
    BACKGROUND = 5
    MISS = 6  # the only kind that is of an object, and not of a detection

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")


ERROR_KINDS: list[Kind] = [kind for kind in Kind if kind != Kind.HIT]


@dataclass(frozen=True)
class Errors:
    """What became of each detection and each object. `find_errors` makes it."""

    detections: Candidates
    objects: BoxTable  # without the ignored ones, and with the detections' class indices
    class_count: int
    kinds: np.ndarray  # (M,)
    partners: np.ndarray  # (M,) the object that decided each detection's kind, or -1 for the background
    ious: np.ndarray  # (M,) with that object
    is_ignored: np.ndarray  # (M,) it lies in a crowd or a difficult object of its class, so AP passes it over

    @cached_property
    def is_hit(self) -> np.ndarray:
        return self.kinds == Kind.HIT

    @cached_property
    def hit_scores(self) -> np.ndarray:
        """(N,) The score of the detection that found each object, or else -inf."""
        scores = np.full(len(self.objects.classes), -np.inf)
        scores[self.partners[self.is_hit]] = self.detections.scores[self.is_hit]
        return scores

    @cached_property
    def near_misses(self) -> np.ndarray:
        """For each object without a hit, the best detection that only its class or its box kept from being one."""
        rows = np.flatnonzero(np.isin(self.kinds, [Kind.WRONG_CLASS, Kind.POOR_BOX]))
        rows = rows[self.hit_scores[self.partners[rows]] == -np.inf]
        _, first_rows = np.unique(self.partners[rows], return_index=True)
        return rows[first_rows]

    @cached_property
    def is_missed(self) -> np.ndarray:
        """(N,) The objects with neither a hit nor a near miss."""
        is_missed = self.hit_scores == -np.inf
        is_missed[self.partners[self.near_misses]] = False
        return is_missed

    @cached_property
    def object_counts(self) -> np.ndarray:
        return np.bincount(self.objects.classes, minlength=self.class_count)

    def count(self, kind: Kind) -> int:
        """As in TIDE, ignored detections are counted too."""
        return int(np.count_nonzero(self._is_of_kind(kind)))

    def lost_ap(self, kind: Kind, among: np.ndarray | bool = True) -> np.ndarray:
        """(C,) How much each class's AP would rise if the errors of this kind were corrected, and no others.

        A near miss then becomes a hit, another false detection is dropped, and a missed object no longer counts.

        Args:
            kind: Of the errors.
            among: A mask that narrows them down: (N,) for misses, and (M,) for the other kinds.
        """
        is_corrected = self._is_of_kind(kind) & among
        classes = self.detections.classes.copy()
        is_hit = self.is_hit.copy()
        counts = ~self.is_ignored
        object_counts = self.object_counts
        if kind == Kind.MISS:
            object_counts = np.bincount(self.objects.classes[~is_corrected], minlength=self.class_count)
        else:
            new_hits = self.near_misses[is_corrected[self.near_misses]]
            classes[new_hits] = self.objects.classes[self.partners[new_hits]]
            is_hit[new_hits] = True
            counts = (counts & ~is_corrected) | is_hit
        ranked = self.ranking[counts[self.ranking]]
        return average_precisions(classes[ranked], is_hit[ranked], object_counts) - self.ap

    def lost_map(self, kind: Kind, among: np.ndarray | bool = True) -> float:
        """The mean of `lost_ap` over the classes that have an object."""
        return max(0.0, float(self.lost_ap(kind, among)[self.object_counts > 0].mean()))

    @cached_property
    def ap(self) -> np.ndarray:
        ranked = self.ranking[~self.is_ignored[self.ranking]]
        return average_precisions(self.detections.classes[ranked], self.is_hit[ranked], self.object_counts)

    @cached_property
    def ranking(self) -> np.ndarray:
        """(M,) The detections from the highest score down."""
        return np.argsort(-self.detections.scores, kind="stable")

    def _is_of_kind(self, kind: Kind) -> np.ndarray:
        return self.is_missed if kind == Kind.MISS else self.kinds == kind


def find_errors(truth: Records, detections: Candidates, classes: Sequence[str]) -> Errors:
    """Match detections with objects as COCO does at an IoU of 0.5, and give each of the others its kind.

    Args:
        truth: The images and their objects.
        detections: Of the same images, in the same order.
        classes: The names that the detections' class indices refer to. Objects of other classes are left out.
    """
    boxes = truth.box_table_for(classes)
    objects = boxes.where((boxes.classes >= 0) & ~boxes.ignore)
    count = len(detections.scores)
    pairs = overlaps(detections.boxes, detections.images, objects.corners, objects.images)
    is_same_class = detections.classes[pairs.first] == objects.classes[pairs.second]

    hit = _greedy_matches(pairs.where(is_same_class & (pairs.ious >= HIT_IOU))).closest(count)
    own = pairs.where(is_same_class).closest(count)
    other = pairs.where(~is_same_class).closest(count)
    hit_ious, own_ious, other_ious = hit[1], own[1], other[1]
    rules = [  # the first that holds decides
        (Kind.HIT, hit_ious > 0, hit),
        (Kind.POOR_BOX, (own_ious >= BACKGROUND_IOU) & (own_ious <= HIT_IOU), own),
        (Kind.WRONG_CLASS, other_ious >= HIT_IOU, other),
        (Kind.DUPLICATE, own_ious >= HIT_IOU, own),
        (Kind.BOTH, other_ious > BACKGROUND_IOU, other),
    ]
    kinds, conditions, matches = zip(*rules, strict=True)
    return Errors(
        detections,
        objects,
        len(classes),
        kinds=np.select(conditions, kinds, Kind.BACKGROUND),
        partners=np.select(conditions, [partners for partners, _ in matches], -1),
        ious=np.select(conditions, [ious for _, ious in matches]),
        is_ignored=_lies_inside(detections, boxes.where(boxes.ignore)) & (hit_ious == 0),
    )


def _greedy_matches(pairs: Overlaps) -> Overlaps:
    """From the highest score down, each detection takes the closest object that is still free."""
    is_match = np.zeros(len(pairs.ious), bool)
    taken_objects = set()
    last_matched = -1
    for pair, (detection, target) in enumerate(zip(pairs.first.tolist(), pairs.second.tolist(), strict=True)):
        if detection != last_matched and target not in taken_objects:
            is_match[pair] = True
            taken_objects.add(target)
            last_matched = detection
    return pairs.where(is_match)


def _lies_inside(detections: Candidates, regions: BoxTable) -> np.ndarray:
    """(M,) Whether most of a detection lies in a region of its class."""
    pairs = overlaps(detections.boxes, detections.images, regions.corners, regions.images)
    is_inside = (pairs.shares > HIT_IOU) & (detections.classes[pairs.first] == regions.classes[pairs.second])
    return np.bincount(pairs.first[is_inside], minlength=len(detections.scores)) > 0


def average_precisions(classes: np.ndarray, is_hit: np.ndarray, object_counts: np.ndarray) -> np.ndarray:
    """(C,) By COCO's rule, for detections from the highest score down. A class with nothing to find has an AP of 1."""
    by_class = np.argsort(classes.astype(np.min_scalar_type(len(object_counts))), kind="stable")  # a radix sort
    classes = classes[by_class]
    hits = np.flatnonzero(is_hit[by_class])
    hit_classes = classes[hits]
    ranks = hits + 1 - np.searchsorted(classes, hit_classes)
    true_positives = np.arange(len(hits)) + 1 - np.searchsorted(hit_classes, hit_classes)

    # The best precision from each hit on. The offsets keep a later class from raising an earlier one's.
    offsets = 2 * hit_classes
    precisions = np.maximum.accumulate((true_positives / ranks - offsets)[::-1])[::-1] + offsets

    def levels_reached(found: np.ndarray) -> np.ndarray:
        return np.searchsorted(RECALL_LEVELS, found / object_counts[hit_classes], side="right") * (found > 0)

    new_levels = levels_reached(true_positives) - levels_reached(true_positives - 1)
    sums = np.bincount(hit_classes, precisions * new_levels, len(object_counts))
    return np.where(object_counts > 0, sums / len(RECALL_LEVELS), 1.0)
