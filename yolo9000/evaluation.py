"""From outcomes to figures, tables and charts."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from espalier.errors import some_of
from espalier.metrics.coco import coco_scores
from espalier.metrics.detection import DetectionEvaluator
from espalier.metrics.hierarchy import answers, hierarchical_scores
from espalier.records import Candidates, Protocol, Records
from espalier.report.sections import Chart, Section, Table
from yolo9000.outcomes import Outcome
from yolo9000.wordtree import WordTree

THRESHOLDS = [*np.linspace(0, 0.95, 20).round(2).tolist(), 0.98, 0.99]
REPORTED_THRESHOLD = 0.5


class Scores(NamedTuple):
    metrics: dict[str, float]
    sections: list[Section]
    merits: np.ndarray  # how well each image went
    unsure: Sequence[int] = ()  # the images that got a right but broader label


def score_box_images(truth: Records, outcomes: Sequence[Outcome], classes: Sequence[str], protocol: Protocol) -> Scores:
    found = Candidates.join([outcome.detections for outcome in outcomes])
    scores = DetectionEvaluator(truth, found, classes, protocol).score()
    coco = scores.coco
    table = truth.box_table()
    counts = dict(zip(truth.classes, np.bincount(table.classes[~table.ignore]).tolist(), strict=False))
    rows: list[list] = [[name, counts[name], coco.ap50[name], coco.ap[name], scores.voc_ap50[name]] for name in coco.ap]
    return Scores(
        scores.all_metrics(),
        [Table("Classes with boxes", ["class", "objects", "AP50", "AP", "VOC AP"], rows)],
        scores.per_image(),
    )


def score_label_images(
    truth: Records,
    outcomes: Sequence[Outcome],
    classes: Sequence[str],
    tree: WordTree,
    nodes: Mapping[str, int],
    boxed_nodes: Collection[int] | None,
) -> Scores:
    """`boxed_nodes` had boxes in training, so their classes do not count as label-only. A classifier has None."""
    position = {name: index for index, name in enumerate(classes)}
    labels = np.array([position.get(name, -1) for name in truth.classes])[truth.first_labels()]
    classifications = [outcome.classification for outcome in outcomes if outcome.classification]
    top5, paths, probabilities = (
        np.stack(column) for column in zip(*((one.top5.classes, *one[1:]) for one in classifications), strict=True)
    )
    true_paths = tree.paths[[nodes[classes[label]] for label in labels]]
    precision, recall = zip(
        *(hierarchical_scores(paths, probabilities, true_paths, t) for t in THRESHOLDS), strict=True
    )
    is_right, reported = top5[:, 0] == labels, THRESHOLDS.index(REPORTED_THRESHOLD)
    metrics = {
        "top1": float(is_right.mean()),
        "top5": float((top5 == labels[:, None]).any(1).mean()),
        "hierarchical_precision": precision[reported],
        "hierarchical_recall": recall[reported],
    }

    def label_only(found: Candidates) -> dict[str, float]:
        scored = coco_scores(truth, found, classes).ap50 if boxed_nodes is not None and truth.box_classes() else {}
        return {name: value for name, value in scored.items() if nodes[name] not in (boxed_nodes or ())}

    if ap50 := label_only(Candidates.join([outcome.detections for outcome in outcomes])):
        control = label_only(Candidates.join([one.top5 for one in classifications]))
        metrics["map50_label_only"] = float(np.mean(list(ap50.values())))
        metrics["map50_label_only_whole_image"] = float(np.mean(list(control.values())))

    counts, hits = np.bincount(labels).tolist(), np.bincount(labels, is_right).tolist()
    rows: list[list] = [
        [tree.names[nodes[name]], name, count, right / count, ap50.get(name, "")]
        for name, count, right in zip(classes, counts, hits, strict=False)
        if count
    ]
    lines = {"precision": (THRESHOLDS, precision), "recall": (THRESHOLDS, recall)}
    depths, is_on_path = answers(paths, probabilities, true_paths, REPORTED_THRESHOLD)
    return Scores(
        metrics,
        [
            Chart("Hierarchical precision and recall", "threshold on P(node)", dict(lines)),
            *_fallback_chart(tree, paths, probabilities, true_paths, boxed_nodes or ()),
            Table("Classes with labels only", ["class", "label", "images", "top-1", "AP50"], rows),
        ],
        (probabilities * ((paths == true_paths) & (paths >= 0))).sum(1) / (true_paths >= 0).sum(1),
        np.flatnonzero(is_on_path & (depths < (true_paths >= 0).sum(1))).tolist(),
    )


def _fallback_chart(
    tree: WordTree, paths: np.ndarray, probabilities: np.ndarray, true_paths: np.ndarray, boxed: Collection[int]
) -> list[Chart]:
    """What the images of classes below a box class are called, as the threshold rises."""
    true_depths, levels = (true_paths >= 0).sum(1), np.arange(1, true_paths.shape[1] + 1)
    box_depths = (np.isin(true_paths, list(boxed)) * levels).max(1)
    below = np.flatnonzero((box_depths > 0) & (box_depths < true_depths))
    if not len(below):
        return []
    own, box = true_depths[below], box_depths[below]
    names = some_of(sorted({tree.names[node] for node in true_paths[below, box - 1]}), 2)
    shares = []
    for threshold in THRESHOLDS:
        depths, is_right = answers(paths[below], probabilities[below], true_paths[below], threshold)
        kinds = [depths >= own, (box < depths) & (depths < own), depths == box, depths < box]
        shares.append([*((kind & is_right).mean() for kind in kinds), 1 - is_right.mean()])
    titles = ("own class", "in between", "box class", "broader", "wrong")
    lines = {title: (THRESHOLDS, line) for title, line in zip(titles, np.transpose(shares).tolist(), strict=True)}
    return [Chart(f"What kinds of {names} are called", "threshold on P(node)", dict(lines))]
