"""From outcomes to figures, tables and charts."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from espalier.metrics.coco import coco_scores
from espalier.metrics.hierarchy import hierarchical_scores
from espalier.metrics.voc import match
from espalier.records import Candidates, Records
from espalier.report.sections import Chart, Section, Table
from yolo9000.outcomes import Outcome
from yolo9000.wordtree import WordTree

THRESHOLDS = np.linspace(0, 0.95, 20).round(2).tolist()
REPORTED_THRESHOLD = 0.5


class Scores(NamedTuple):
    figures: dict[str, float]
    sections: list[Section]


def score_box_pictures(truth: Records, outcomes: Sequence[Outcome], classes: Sequence[str]) -> Scores:
    found = Candidates.join([outcome.detections for outcome in outcomes])
    coco = coco_scores(truth, found, classes)
    voc = {classes[index]: curve.area() for index, curve in match(truth, found, classes).curves(found.scores).items()}
    table = truth.box_table()
    counts = dict(zip(truth.classes, np.bincount(table.classes[~table.ignore]).tolist(), strict=False))
    rows: list[list] = [[name, counts[name], coco.ap50[name], coco.ap[name], voc[name]] for name in coco.ap]
    return Scores(
        coco.figures | {"map50_voc": float(np.mean(list(voc.values())))},
        [Table("Classes with boxes", ["class", "objects", "AP50", "AP", "VOC AP"], rows)],
    )


def score_label_pictures(
    truth: Records,
    outcomes: Sequence[Outcome],
    classes: Sequence[str],
    tree: WordTree,
    nodes: Mapping[str, int],
    boxed_nodes: Collection[int],
) -> Scores:
    """`boxed_nodes` had boxes in training, so their classes do not count as label-only."""
    position = {name: index for index, name in enumerate(classes)}
    labels = np.array([position.get(name, -1) for name in truth.classes])[truth.first_labels()]
    classifications = (outcome.classification for outcome in outcomes if outcome.classification)
    top5, paths, probabilities = map(np.stack, zip(*classifications, strict=True))
    true_paths = tree.paths[[nodes[classes[label]] for label in labels]]
    precision, recall = zip(
        *(hierarchical_scores(paths, probabilities, true_paths, t) for t in THRESHOLDS), strict=True
    )
    is_right, reported = top5[:, 0] == labels, THRESHOLDS.index(REPORTED_THRESHOLD)
    figures = {
        "top1": float(is_right.mean()),
        "top5": float((top5 == labels[:, None]).any(1).mean()),
        "hierarchical_precision": precision[reported],
        "hierarchical_recall": recall[reported],
    }

    ap50 = {}
    if truth.box_classes():
        scored = coco_scores(truth, Candidates.join([outcome.detections for outcome in outcomes]), classes).ap50
        ap50 = {name: value for name, value in scored.items() if nodes[name] not in boxed_nodes}
    if ap50:
        figures["map50_label_only"] = float(np.mean(list(ap50.values())))

    counts, hits = np.bincount(labels).tolist(), np.bincount(labels, is_right).tolist()
    rows: list[list] = [
        [tree.names[nodes[name]], name, count, right / count, ap50.get(name, "")]
        for name, count, right in zip(classes, counts, hits, strict=False)
        if count
    ]
    lines = {"precision": (THRESHOLDS, precision), "recall": (THRESHOLDS, recall)}
    return Scores(
        figures,
        [
            Chart("Hierarchical precision and recall", "threshold on P(node)", dict(lines)),
            Table("Classes with labels only", ["class", "label", "pictures", "top-1", "AP50"], rows),
        ],
    )
