"""A few plain findings about a detector. Each states what was measured, and what to try."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from espalier.diagnosis.box_cases import BoxCases
from espalier.loading.data_problems import image_sizes
from espalier.metrics.errors import Kind
from espalier.vision.boxes import areas, overlaps
from espalier.vision.transforms import SIZE_STEP, Fit, frame_sides

MOST_FINDINGS = 4
LEAST_COST = 0.01  # of mAP. A kind of error that costs less is not worth a sentence
FEWEST_CASES = 3
SMALL_SIDE = 24  # pixels of the input
WANTED_SIDE = 32
CROWDED_IOU = 0.3
RARE_BOXES = 100  # a class is rare if training saw fewer, and under a fifth of the commonest class's
RARE_SHARE = 0.2
CLEAR_GAP = 1.5  # how many times as often some objects must be missed as the others, for that to be a finding
CHECK_LABELS = "espalier check ckpt=RUN, which finds wrong and missing labels"


@dataclass(frozen=True)
class Remedies:
    """What to try against each cause of errors, in a method's own settings. The defaults suit any detector."""

    small_objects: str = "a larger input, or tiles"  # `{size}` stands for an input size that would do
    poor_boxes: str = "a larger input, or a longer training"
    misses: str = "a longer training, or more images like those of the examples"
    crowds: str = "a higher IoU threshold for NMS"
    duplicates: str = "a lower IoU threshold for NMS"
    rare_class: str = "more boxes of it, or drawing its images more often"
    wrong_labels: str = "looking through the examples for wrong labels"
    missing_labels: str = "looking through the examples for objects that nobody labelled"


@dataclass(frozen=True)
class Training:
    """What is known of how a detector was made. Of another program's, nothing is."""

    remedies: Remedies = field(default_factory=Remedies)
    box_counts: Mapping[str, int] = field(default_factory=dict)  # of each class
    input_size: int | None = None
    fit: Fit = "area"


class _Finding(NamedTuple):
    cost: float  # the mAP that it is about
    text: str


def advise(cases: BoxCases, lost_map: Mapping[Kind, float], training: Training) -> list[str]:
    """The findings that matter most come first."""
    findings = list(_about_classes(cases, training)) or [_about_misses(cases, lost_map[Kind.MISS], training.remedies)]
    findings += _about_false_detections(cases, lost_map, training.remedies)
    findings.sort(reverse=True)
    return [finding.text for finding in findings[:MOST_FINDINGS] if finding.cost >= LEAST_COST]


def _about_classes(cases: BoxCases, training: Training) -> Iterator[_Finding]:
    """Why objects are missed. Each cause is named once, for the class that it harms most."""
    errors = cases.errors
    classes = errors.objects.classes
    remedies = training.remedies
    class_costs = (1 - errors.ap) / np.count_nonzero(errors.object_counts)

    sides = _object_sides(cases, training)
    if (label := _most_harmed(cases, sides < SMALL_SIDE, class_costs)) is not None:
        missed_sides = sides[cases.is_unfound & (classes == label)]
        where = "at this input size" if training.input_size else "in their images"
        growth = np.clip(WANTED_SIDE / np.nanmedian(missed_sides), 1.25, 2)
        size = SIZE_STEP * math.ceil((training.input_size or 0) * growth / SIZE_STEP)
        yield _Finding(
            class_costs[label],
            f"{np.mean(missed_sides < SMALL_SIDE):.0%} of the {len(missed_sides):,} missed objects of the class "
            f"{cases.classes[label]} are under {SMALL_SIDE} pixels {where}. "
            f"Try {remedies.small_objects.format(size=size)}.",
        )

    is_crowded = _is_crowded(cases)
    if (label := _most_harmed(cases, is_crowded, class_costs)) is not None:
        of_missed = is_crowded[cases.is_unfound & (classes == label)]
        yield _Finding(
            class_costs[label] * of_missed.mean(),
            f"{of_missed.mean():.0%} of the {len(of_missed):,} missed objects of the class {cases.classes[label]} "
            f"overlap another of that class. Try {remedies.crowds}.",
        )

    box_counts = np.array([training.box_counts.get(name, 0) for name in cases.classes])
    is_rare = box_counts < min(RARE_BOXES, RARE_SHARE * box_counts.max())
    is_weak = errors.ap < errors.ap[errors.object_counts > 0].mean()
    if (is_rare & is_weak).any():
        label = int(np.argmax(class_costs * is_rare))
        yield _Finding(
            class_costs[label],
            f"The class {cases.classes[label]} has an AP50 of {errors.ap[label]:.2f}, and training saw only "
            f"{box_counts[label]} of its objects. Try {remedies.rare_class}.",
        )


def _about_misses(cases: BoxCases, cost: float, remedies: Remedies) -> _Finding:
    """Where they have no cause that can be measured."""
    errors = cases.errors
    counts = np.bincount(errors.objects.classes[errors.is_missed], minlength=1)
    return _Finding(
        cost,
        f"Objects without any detection cost {cost:.3f} of mAP50. Of these {counts.sum():,}, {counts.max():,} are of "
        f"the class {cases.classes[int(counts.argmax())]}. Try {remedies.misses}.",
    )


def _most_harmed(cases: BoxCases, has_cause: np.ndarray, class_costs: np.ndarray) -> int | None:
    """Of the classes in which objects with this cause (N,) make up many misses, and are missed more than others."""

    def count(is_counted: np.ndarray) -> np.ndarray:
        return np.bincount(cases.errors.objects.classes[is_counted], minlength=len(cases.classes))

    explained = count(cases.is_unfound & has_cause)
    miss_rates = explained / count(has_cause).clip(1)
    usual_miss_rate = cases.is_unfound[~has_cause].sum() / max(1, np.count_nonzero(~has_cause))
    is_harmed = (explained >= FEWEST_CASES) & (3 * explained >= count(cases.is_unfound))
    is_harmed &= miss_rates > CLEAR_GAP * usual_miss_rate
    return int(np.argmax(class_costs * is_harmed)) if is_harmed.any() else None


def _object_sides(cases: BoxCases, training: Training) -> np.ndarray:
    """(N,) The side of a square with each object's area, on the input if its size is known, and else in the image."""
    objects = cases.errors.objects
    sides = np.sqrt(areas(objects.corners).clip(1))
    if training.input_size is None:
        return sides
    frames = frame_sides(image_sizes(cases.records), training.fit)
    return sides * training.input_size / np.sqrt(frames.prod(1))[objects.images]


def _is_crowded(cases: BoxCases) -> np.ndarray:
    objects = cases.errors.objects
    pairs = overlaps(objects.corners, objects.images, objects.corners, objects.images)
    are_alike = (objects.classes[pairs.first] == objects.classes[pairs.second]) & (pairs.first != pairs.second)
    _, ious = pairs.where(are_alike).closest(len(objects.classes))
    return ious > CROWDED_IOU


def _about_false_detections(cases: BoxCases, lost_map: Mapping[Kind, float], remedies: Remedies) -> Iterator[_Finding]:
    """For each kind: what it costs, and where it is commonest among the detections that reach the threshold."""
    errors = cases.errors
    sentences = {
        Kind.WRONG_CLASS: ("Wrong classes", "take {truth} for {prediction}", remedies.wrong_labels),
        Kind.POOR_BOX: ("Poorly placed boxes", "are of the class {prediction}", remedies.poor_boxes),
        Kind.BOTH: ("Poor boxes of a wrong class", "take {truth} for {prediction}", remedies.poor_boxes),
        Kind.DUPLICATE: ("Duplicates", "are of the class {prediction}", remedies.duplicates),
        Kind.BACKGROUND: ("Detections on the background", "are of the class {prediction}", remedies.missing_labels),
    }
    for kind, (subject, commonest, remedy) in sentences.items():
        rows = np.flatnonzero(cases.is_shown & (errors.kinds == kind))
        text = f"{subject} cost {lost_map[kind]:.3f} of mAP50."
        if len(rows) >= FEWEST_CASES:
            predictions = errors.detections.classes[rows]
            truths = predictions if kind == Kind.BACKGROUND else errors.objects.classes[errors.partners[rows]]
            pairs, counts = np.unique(np.stack([truths, predictions], axis=1), axis=0, return_counts=True)
            truth, prediction = (cases.classes[label] for label in pairs[counts.argmax()])
            text += f" Of the {len(rows):,} that reach the threshold, {counts.max():,} "
            text += commonest.format(truth=truth, prediction=prediction) + "."
        yield _Finding(lost_map[kind], f"{text} Try {remedy}.")
