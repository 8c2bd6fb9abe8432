"""The kinds of error, the mAP that they cost, thresholds and the bootstrap, each against a slow and obvious twin."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from espalier.diagnosis.bootstrap import WeightedMap, map_draws, paired_interval
from espalier.diagnosis.box_cases import BoxCases
from espalier.metrics.coco import coco_scores
from espalier.metrics.errors import ERROR_KINDS, Kind, find_errors
from espalier.metrics.thresholds import Outcomes, best_threshold
from espalier.metrics.voc import PrecisionRecall
from espalier.records import Box, Candidates, Detections, Record, Records
from espalier.vision import boxes as geometry
from espalier.vision.boxes import iou_matrix, overlaps

CLASSES = ["a", "b", "c"]
TIDE_COUNTS = [5838, 48263, 35136, 3484, 152277, 331]
seeds = st.integers(0, 10**6)


def scene(seed, images=6, with_ignored=False):
    """Objects, and detections that are noisy copies of them, in every kind of error."""
    rng = np.random.default_rng(seed)

    def random_boxes(count):
        corners = rng.uniform(0, 60, (count, 2))
        return np.hstack([corners, corners + rng.uniform(10, 40, (count, 2))])

    records, found = [], []
    for image in range(images):
        boxes = random_boxes(3 if image == 0 else rng.integers(4))
        labels = np.arange(3) if image == 0 else rng.integers(3, size=len(boxes))
        ignored = (rng.random(len(boxes)) < 0.3) & with_ignored & (image > 0)
        objects = [Box(CLASSES[c], *box, bool(flag)) for c, box, flag in zip(labels, boxes, ignored, strict=True)]
        records.append(Record(f"{image}.jpg", tuple(objects), size=(100, 100)))
        copies = np.repeat(np.arange(len(boxes)), rng.integers(4, size=len(boxes)))
        shifted = boxes[copies] + np.tile(rng.normal(0, 3, (len(copies), 2)), 2)
        classes = np.where(rng.random(len(copies)) < 0.7, labels[copies], rng.integers(3, size=len(copies)))
        classes = np.append(classes, rng.integers(3, size=2))
        found.append(Detections(np.vstack([shifted, random_boxes(2)]), rng.random(len(classes)), classes))
    return Records.pack(Path(), records), Candidates.join(found)


def obvious_kinds(record, detections):
    """The kind and the object of each detection of an image, by the definitions in TIDE's paper."""
    truth = np.array([box[1:5] for box in record.boxes]).reshape(-1, 4)
    labels = [CLASSES.index(box.label) for box in record.boxes]
    taken, results = set(), []
    for ious, label in zip(iou_matrix(detections.boxes, truth), detections.classes, strict=True):

        def best(candidates, ious=ious):
            return max(((ious[index], index) for index in candidates), default=(0, None))

        own = [index for index, other in enumerate(labels) if other == label]
        free, same, other = best(set(own) - taken), best(own), best(set(range(len(labels))) - set(own))
        if free[0] >= 0.5:
            taken.add(free[1])
            results.append((Kind.HIT, free[1]))
        elif 0.1 <= same[0] <= 0.5:
            results.append((Kind.POOR_BOX, same[1]))
        elif other[0] >= 0.5:
            results.append((Kind.WRONG_CLASS, other[1]))
        elif same[0] >= 0.5:
            results.append((Kind.DUPLICATE, same[1]))
        else:
            results.append((Kind.BOTH, other[1]) if other[0] > 0.1 else (Kind.BACKGROUND, None))
    return results


@given(seeds)
def test_overlaps_are_the_nonzero_entries_of_each_images_iou_matrix(seed):
    records, found = scene(seed)
    objects = records.box_table()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(geometry, "PAIRS_AT_ONCE", 7)
        pairs = overlaps(found.boxes, found.images, objects.corners, objects.images)
    table = np.zeros((len(found.scores), len(objects.images)))
    table[pairs.first, pairs.second] = pairs.ious
    expected = iou_matrix(found.boxes, objects.corners) * (found.images[:, None] == objects.images)
    np.testing.assert_allclose(table, expected)
    np.testing.assert_allclose(pairs.closest(len(table))[1], expected.max(1))


@given(seeds)
def test_kinds_follow_the_definitions(seed):
    records, found = scene(seed)
    expected = [kind for row, record in enumerate(records) for kind, _ in obvious_kinds(record, found.of(row))]
    assert find_errors(records, found, CLASSES).kinds.tolist() == expected


@given(seeds)
def test_ap_is_cocos_also_with_crowds(seed):
    records, found = scene(seed, with_ignored=True)
    expected = coco_scores(records, found, CLASSES).ap50
    assert find_errors(records, found, CLASSES).ap == pytest.approx([expected[name] for name in CLASSES], abs=0.01)


@given(seeds, st.sampled_from(ERROR_KINDS))
def test_the_lost_ap_is_what_coco_gains_from_corrected_files(seed, kind):
    records, found = scene(seed)
    new_records, new_found = [], []
    for row, record in enumerate(records):
        detections = found.of(row)
        results = obvious_kinds(record, detections)
        reached = {index for other, index in results if other == Kind.HIT}
        kept = []
        for box, score, label, (other, index) in zip(*detections, results, strict=True):
            is_near_miss = other in (Kind.WRONG_CLASS, Kind.POOR_BOX) and index not in reached
            if is_near_miss:
                reached.add(index)
            if other != kind:
                kept.append((*box, score, label))
            elif is_near_miss:
                kept.append((*record.boxes[index][1:5], score, CLASSES.index(record.boxes[index].label)))
        table = np.array(kept).reshape(-1, 6)
        new_found.append(Detections(table[:, :4], table[:, 4], table[:, 5].astype(int)))
        boxes = tuple(box for index, box in enumerate(record.boxes) if kind != Kind.MISS or index in reached)
        new_records.append(record._replace(boxes=boxes))

    errors = find_errors(records, found, CLASSES)
    corrected = coco_scores(Records.pack(Path(), new_records), Candidates.join(new_found), CLASSES).ap50
    expected = [corrected.get(name, 1) for name in CLASSES]
    assert errors.ap + errors.lost_ap(kind) == pytest.approx(expected, abs=0.01)


def test_the_counts_on_real_detections_are_tidecvs(voc_detections):
    from espalier.data.scored_results import read_scored_results

    results = read_scored_results(detections=voc_detections / "detections", root=voc_detections, year=2007)
    errors = find_errors(results.records, results.detections, results.classes)
    assert [errors.count(kind) for kind in ERROR_KINDS] == TIDE_COUNTS  # as `python -m benchmarks errors` prints them


@given(seeds)
def test_the_best_threshold_has_the_highest_f1_of_all(seed):
    records, found = scene(seed)

    def mean_f1(threshold):
        errors = find_errors(records, found.where(found.scores >= threshold), CLASSES)
        classes = errors.detections.classes
        hits, shown = np.bincount(classes, errors.is_hit, 3), np.bincount(classes, minlength=3)
        return np.mean(2 * hits / (shown + errors.object_counts))

    threshold = best_threshold(Outcomes.of(find_errors(records, found, CLASSES)))
    assert mean_f1(threshold or 0) >= max(map(mean_f1, np.arange(1, 100, 7) / 100)) - 1e-9


def test_label_only_images_keep_the_threshold_below_their_faint_scores():
    of_boxes = Outcomes(np.array([0.9, 0.8, 0.7, 0.4]), np.zeros(4, int), np.arange(4) < 3, np.array([3]))
    of_labels = Outcomes(np.array([0.3, 0.25]), np.zeros(2, int), np.ones(2, bool), np.array([2]))
    assert 0.4 < best_threshold(of_boxes) <= 0.7
    assert best_threshold(of_boxes, of_labels) <= 0.25


def test_label_only_images_cannot_flood_the_box_images_with_false_detections():
    of_boxes = Outcomes(np.array([0.9, 0.8, 0.2, 0.2]), np.zeros(4, int), np.arange(4) < 2, np.array([2]))
    of_labels = Outcomes(np.array([0.1, 0.1]), np.zeros(2, int), np.ones(2, bool), np.array([2]))
    assert best_threshold(of_boxes, of_labels) > 0.2


def test_one_lucky_hit_chooses_no_threshold():
    lucky = Outcomes(np.linspace(0.001, 0.002, 100), np.zeros(100, int), np.arange(100) == 0, np.array([10]))
    assert best_threshold(lucky, least_f1=0.05) is None


@given(seeds, st.floats(0, 1))
def test_the_matrix_counts_each_object_and_each_shown_detection_once(seed, threshold):
    records, found = scene(seed)
    errors = find_errors(records, found, CLASSES)
    cases = BoxCases(records, errors, CLASSES, threshold)
    assert sorted(cases.true_classes[cases.true_classes >= 0]) == sorted(errors.objects.classes)
    shown = found.classes[found.scores >= threshold]
    assert sorted(cases.predicted_classes[cases.predicted_classes >= 0]) == sorted(shown)
    assert ((cases.true_classes == cases.predicted_classes) == (cases.kinds == Kind.HIT)).all()


@given(seeds)
def test_whole_weights_are_copies_of_images(seed):
    records, found = scene(seed)
    weights = np.random.default_rng(seed).integers(1, 4, len(records))
    rows = np.arange(len(records)).repeat(weights)
    copied = find_errors(records.take(rows), Candidates.join([found.of(row) for row in rows]), CLASSES)
    areas = []
    for label, count in enumerate(copied.object_counts):
        hits = copied.is_hit[copied.ranking][copied.detections.classes[copied.ranking] == label].cumsum()
        areas.append(PrecisionRecall(hits / np.arange(1, len(hits) + 1), hits / count).area())
    measure = WeightedMap(find_errors(records, found, CLASSES), len(records))
    assert measure(weights[None].astype(float)) == pytest.approx([np.mean(areas)])


def test_draws_pair_up_in_any_order_of_the_images_and_only_for_the_same_ones():
    records, found = scene(0, images=40)

    def draws(rows):
        part = records.take(rows)
        return map_draws(part, find_errors(part, Candidates.join([found.of(row) for row in rows]), CLASSES))

    first = draws(range(40))
    assert np.std(first.deviations) > 0.02
    assert paired_interval(0.1, first, draws(range(39, -1, -1))) == pytest.approx((0.1, 0.1), abs=1e-4)
    assert paired_interval(0.1, first, draws(range(39))) is None
    assert draws(range(20)) is None
