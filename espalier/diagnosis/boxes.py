"""What the report says about any detector: its errors by kind, class and size, its curves, and advice."""

from collections.abc import Sequence

import numpy as np

from espalier.diagnosis.bootstrap import map_draws
from espalier.diagnosis.box_advice import Training, advise
from espalier.diagnosis.box_cases import RELATIONS, BoxCases, kind_of_relation, relations
from espalier.metrics.detection import DetectionScores
from espalier.metrics.errors import ERROR_KINDS, RECALL_LEVELS, Errors, Kind
from espalier.metrics.hierarchy import ClassTree
from espalier.metrics.thresholds import Outcomes, best_threshold
from espalier.report.examples import Selection
from espalier.report.sections import Chart, Evaluation, Row, Section, Table, in_split
from espalier.vision.boxes import areas

SIZE_LIMITS = (32**2, 96**2)  # COCO's areas between small, medium and large
SIZES = ("small", "medium", "large")
MOST_LINES = 7  # of classes, in a chart
FALLBACK_THRESHOLD = 0.5  # for a detector that finds nothing

ERRORS_NOTE = (
    "How much mAP50 would rise if one kind of error were corrected: all of them, and only those of one size of object. "
    "All detections count here, however low they score. Click a kind to see its examples."
)


def diagnose_boxes(
    split: str, scores: DetectionScores, threshold: float | None, tree: ClassTree | None, training: Training
) -> Evaluation:
    """Explain a detector's result.

    Args:
        split: The prefix of the metrics' keys.
        scores: The detections, with their ground truth.
        threshold: The lowest score that counts. Without one, the best on these very images is taken.
        tree: The hierarchy of the classes, if they have one.
        training: For the advice.
    """
    errors = scores.errors
    outcomes = Outcomes.of(errors)
    lost_map = {kind: errors.lost_map(kind) for kind in ERROR_KINDS}
    metrics = {f"map50_lost_{kind.name.lower()}": lost for kind, lost in lost_map.items()}
    origin = ""
    if threshold is not None:
        metrics |= {f"box_{name}": float(mean) for name, (mean,) in outcomes.at([threshold]).means().items()}
    elif (threshold := best_threshold(outcomes)) is not None:
        origin = ", the best for these images"
    else:
        threshold = FALLBACK_THRESHOLD

    records = scores.evaluator.ground_truth
    cases = BoxCases(records, errors, scores.evaluator.classes, threshold)
    sections: list[Section] = [
        _class_table(scores, outcomes, threshold, origin),
        _error_table(errors, tree),
        cases.examples(tree),
        _precision_chart(scores),
        _threshold_chart(outcomes),
        *cases.galleries(),
        _lost_by_class_table(errors, cases.classes),
    ]
    return Evaluation(
        in_split(split, metrics),
        headline_keys=[],
        sections=sections,
        advice=advise(cases, lost_map, training),
        draws=map_draws(records, errors),
    )


def _class_table(scores: DetectionScores, outcomes: Outcomes, threshold: float, origin: str) -> Table:
    """The weakest classes come first."""
    classes = scores.evaluator.classes
    precision, recall, *_ = outcomes.at([threshold])
    labels = sorted(np.flatnonzero(outcomes.object_counts).tolist(), key=lambda label: scores.ap50[classes[label]])
    rows: list[Row] = []
    for label in labels:
        name = classes[label]
        at_threshold = [float(precision[label, 0]), float(recall[label, 0])]
        rows.append([name, int(outcomes.object_counts[label]), *at_threshold, scores.ap50[name], scores.coco.ap[name]])
    return Table(
        f"Classes, at a threshold of {threshold:.3g}{origin}",
        ["class", "objects", "precision", "recall", "AP50", "AP"],
        rows,
        note="Click a class to see its examples.",
        is_main=True,
        selections=[Selection(label=label) for label in labels],
    )


def _error_table(errors: Errors, tree: ClassTree | None) -> Table:
    object_sizes = np.searchsorted(SIZE_LIMITS, errors.objects.areas)
    detection_sizes = np.searchsorted(SIZE_LIMITS, areas(errors.detections.boxes))
    has_partner = errors.partners >= 0
    detection_sizes[has_partner] = object_sizes[errors.partners[has_partner]]

    def lost(kind: Kind, among: np.ndarray | bool = True) -> list[float]:
        sizes = object_sizes if kind == Kind.MISS else detection_sizes
        by_size = [errors.lost_map(kind, among & (sizes == size)) for size in range(len(SIZES))]
        return [errors.lost_map(kind, among), *by_size]

    rows: list[Row] = [[kind.words, errors.count(kind), *lost(kind)] for kind in ERROR_KINDS]
    selections = [Selection(kinds=[kind]) for kind in ERROR_KINDS]
    if tree is not None:  # wrong classes are the first row, and their parts follow it
        relation_of = relations(errors, tree)
        for index, relation in enumerate(RELATIONS):
            has_relation = relation_of == index
            row: Row = [f"wrong class: {relation}", int(has_relation.sum()), *lost(Kind.WRONG_CLASS, has_relation)]
            rows.insert(1 + index, row)
            selections.insert(1 + index, Selection(kinds=[kind_of_relation(index)]))
            selections[0]["kinds"].append(kind_of_relation(index))
    return Table("Errors", ["kind", "count", "mAP50 lost", *SIZES], rows, ERRORS_NOTE, True, selections)


def _lost_by_class_table(errors: Errors, classes: Sequence[str]) -> Table:
    lost = np.stack([errors.lost_ap(kind).clip(0) for kind in ERROR_KINDS], axis=1)
    labels = np.flatnonzero(errors.object_counts).tolist()
    return Table(
        "The AP50 that each class loses to each kind of error",
        ["class", *(kind.words for kind in ERROR_KINDS)],
        [[classes[label], *lost[label].tolist()] for label in labels],
        selections=[Selection(label=label) for label in labels],
    )


def _precision_chart(scores: DetectionScores) -> Chart:
    precisions = {name: curve.at(RECALL_LEVELS) for name, curve in scores.curves.items()}
    weakest = sorted(precisions, key=lambda name: scores.ap50[name])[:MOST_LINES]
    lines = {"all classes": np.mean(list(precisions.values()), axis=0)} | {name: precisions[name] for name in weakest}
    title = "Precision of each class" if len(precisions) <= MOST_LINES else "Precision of the weakest classes"
    return Chart(title, "recall", {name: (RECALL_LEVELS.tolist(), line.tolist()) for name, line in lines.items()})


def _threshold_chart(outcomes: Outcomes) -> Chart:
    thresholds = outcomes.thresholds()
    lines = {name: (thresholds.tolist(), line.tolist()) for name, line in outcomes.at(thresholds).means().items()}
    return Chart("Mean precision, recall and F1", "threshold", lines)
