"""Labels that are probably wrong or missing, judged by the predictions of a model that has not seen them."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from espalier.diagnosis.held_out import HeldOut, HeldOutBoxes, HeldOutLabels, HeldOutTags
from espalier.metrics.errors import HIT_IOU, Errors, Kind, find_errors
from espalier.records import Box, Records
from espalier.vision.boxes import areas, overlaps

LOWEST_SCORE = 0.1  # of an issue that is listed
DOUBT = 0.03  # a detection of another class with this score, and no rival, makes a wrong class as likely as not
RIVAL_WEIGHT = 4  # of the score that the label's own class gets there
SAME_OBJECT_IOU = 0.4
POOR_BOX_WEIGHT = 0.6  # where a label and a detection disagree about an object's extent, the label is often right
SUGGESTED_TAGS = 5  # at most, for an image

type IssueKind = Literal["missing_box", "wrong_class", "poor_box", "missing_tag", "wrong_tag"]


class LabelIssue(NamedTuple):
    score: float  # from 0 to 1. The higher, the likelier it is that the labels are at fault, and not the model
    kind: IssueKind
    records: Records
    row: int
    label: Box | str | None  # as the data has it
    suggestion: Box | str | None  # as the model would have it


def find_label_issues(held_out: HeldOut) -> list[LabelIssue]:
    match held_out:
        case HeldOutBoxes():
            issues = _BoxIssues(held_out).all()
        case HeldOutLabels():
            issues = _wrong_labels(held_out)
        case HeldOutTags():
            issues = _tag_issues(held_out)
    return [issue for issue in issues if issue.score >= LOWEST_SCORE]


def _chances(scores: np.ndarray, is_right: np.ndarray, *cues: np.ndarray) -> np.ndarray:
    """For each prediction, how often those with such a score and cues are right. So all models share one scale."""
    from sklearn.linear_model import LogisticRegression  # it takes a second to import

    if is_right.all() or not is_right.any():
        return is_right.astype(float)
    clipped = scores.clip(1e-3, 1 - 1e-3)
    inputs = np.column_stack([np.log(clipped / (1 - clipped)), *cues])
    return LogisticRegression().fit(inputs, is_right).predict_proba(inputs)[:, 1]


def _odds_against(own_scores: np.ndarray, other_scores: np.ndarray) -> np.ndarray:
    """From 0 to 1: how far another class's score speaks against a label."""
    return other_scores / (other_scores + RIVAL_WEIGHT * own_scores + DOUBT)


class _BoxIssues:
    def __init__(self, held_out: HeldOutBoxes) -> None:
        self.records, self.classes, self.detections = held_out
        self.errors: Errors = find_errors(self.records, self.detections, self.classes)
        self.objects = self.errors.objects
        self.images = self.detections.images
        log_sides = np.log(areas(self.detections.boxes).clip(1)) / 2  # people leave out small objects on purpose
        self.chances = _chances(self.detections.scores, self.errors.is_hit | self.errors.is_ignored, log_sides)

    def all(self) -> Iterator[LabelIssue]:
        yield from self._wrong_classes()
        yield from self._poor_boxes()
        yield from self._missing_boxes()

    def _wrong_classes(self) -> Iterator[LabelIssue]:
        """For each object, the best detection of another class that no other object explains."""
        detections, objects = self.detections, self.objects
        pairs = overlaps(detections.boxes, self.images, objects.corners, objects.images)
        pairs = pairs.where(pairs.ious >= SAME_OBJECT_IOU)
        is_own_class = detections.classes[pairs.first] == objects.classes[pairs.second]
        own = pairs.where(is_own_class)
        own_scores = np.zeros(len(objects.classes))
        np.maximum.at(own_scores, own.second, detections.scores[own.first])

        closest, _ = pairs.closest(len(self.images))
        is_free = ~self.errors.is_hit & ~self.errors.is_ignored
        others = pairs.where(~is_own_class & is_free[pairs.first] & (closest[pairs.first] == pairs.second))
        targets, first_pairs = np.unique(others.second, return_index=True)
        rows = others.first[first_pairs]
        scores = _odds_against(own_scores[targets], detections.scores[rows])
        yield from self._issues("wrong_class", scores, rows, targets)

    def _poor_boxes(self) -> Iterator[LabelIssue]:
        """An object without a hit, beside which its class is detected."""
        errors = self.errors
        rows = errors.near_misses[errors.kinds[errors.near_misses] == Kind.POOR_BOX]
        scores = POOR_BOX_WEIGHT * self.chances[rows] * (1 - (errors.ious[rows] / HIT_IOU) ** 4 / 2)
        yield from self._issues("poor_box", scores, rows, errors.partners[rows])

    def _missing_boxes(self) -> Iterator[LabelIssue]:
        """A detection that no label explains, not even as a part of an object or as a group of objects."""
        errors = self.errors
        rows = np.flatnonzero((self.chances >= LOWEST_SCORE) & ~errors.is_hit & ~errors.is_ignored)
        rows = np.setdiff1d(rows, errors.near_misses)
        boxes, images = self.detections.boxes[rows], self.images[rows]
        explained = np.zeros(len(rows))

        labels = self.records.box_table_for(self.classes)
        pairs = overlaps(boxes, images, labels.corners, labels.images)
        is_part = self.detections.classes[rows[pairs.first]] == labels.classes[pairs.second]
        np.maximum.at(explained, pairs.first, np.maximum(pairs.ious / HIT_IOU, is_part * pairs.shares))

        pairs = overlaps(boxes, images, boxes, images)
        with_better = pairs.where(pairs.second < pairs.first)
        np.maximum.at(explained, with_better.first, with_better.ious / SAME_OBJECT_IOU)
        scores = self.chances[rows] * (1 - explained.clip(max=1) ** 4)
        yield from self._issues("missing_box", scores, rows, np.full(len(rows), -1))

    def _issues(
        self, kind: IssueKind, scores: np.ndarray, rows: np.ndarray, targets: np.ndarray
    ) -> Iterator[LabelIssue]:
        """Of the detections in `rows`, and of the objects in `targets`, where -1 stands for none."""
        for score, row, target in zip(scores.tolist(), rows.tolist(), targets.tolist(), strict=True):
            suggestion = Box(self.classes[self.detections.classes[row]], *self.detections.boxes[row].tolist())
            label = None
            if target >= 0:
                label = Box(self.classes[self.objects.classes[target]], *self.objects.corners[target].tolist())
            yield LabelIssue(score, kind, self.records, int(self.images[row]), label, suggestion)


def _wrong_labels(held_out: HeldOutLabels) -> Iterator[LabelIssue]:
    records, classes, likeliest = held_out
    for row, record in enumerate(records):
        _, scores, indices = likeliest.of(row)
        names = [classes[index] for index in indices]
        label = record.labels[0]
        if names[0] != label:
            own_score = scores[names.index(label)] if label in names else 0
            score = float(_odds_against(np.array(own_score), scores[0]))
            yield LabelIssue(score, "wrong_class", records, row, label, names[0])


def _tag_issues(held_out: HeldOutTags) -> Iterator[LabelIssue]:
    records, tags, targets, scores = held_out
    likeliest = np.argsort(-scores, axis=1)[:, :SUGGESTED_TAGS].ravel()
    rows = np.arange(len(records)).repeat(min(SUGGESTED_TAGS, len(tags)))
    chances = _chances(scores[rows, likeliest], targets[rows, likeliest])
    for row, tag, chance in zip(rows.tolist(), likeliest.tolist(), chances.tolist(), strict=True):
        if not targets[row, tag]:
            yield LabelIssue(chance, "missing_tag", records, row, None, tags[tag])

    # A low score speaks against a tag only if the model usually sees that tag, which it cannot for a rare one.
    counts = targets.sum(0)
    usual_scores = ((scores * targets).sum(0) / counts.clip(1)).clip(1e-6)
    reliabilities = (targets & (scores > usual_scores / 4)).sum(0) / (counts + 1)
    for row, tag in np.argwhere(targets).tolist():
        shortfall = 1 - np.sqrt(scores[row, tag] / usual_scores[tag])
        yield LabelIssue(float(shortfall * reliabilities[tag]), "wrong_tag", records, row, tags[tag], None)
