"""How a metric would vary with the choice of test images, by the Bayesian bootstrap (Rubin, 1981).

An image's weights follow from its name and labels. So two runs that were scored on the same images have drawn the same
weights, and the differences of their draws give a paired interval, even years apart.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from espalier.loading.identities import Identified
from espalier.metrics.detection import DetectionScores
from espalier.metrics.errors import Errors
from espalier.records import Records
from espalier.report.sections import Draws

DRAW_COUNT = 500
DRAWS_AT_ONCE = 100
FEWEST_IMAGES = 30  # with fewer, an interval would be far too narrow
DECIMALS = 5


def metric_draws(metric: str, records: Records, measure: Callable[[np.ndarray], np.ndarray]) -> Draws | None:
    """`measure` takes the images' weights (draws, images), and gives the metric (draws,) under each."""
    if len(records) < FEWEST_IMAGES:
        return None
    identities = Identified.by_name(records).identities
    places = identities.argsort(kind="stable").argsort()
    bits = np.random.PCG64(0)  # NumPy keeps the stream of a bit generator fixed, but not those of its distributions
    draws = []
    for _ in range(DRAW_COUNT // DRAWS_AT_ONCE):
        uniform = (bits.random_raw((DRAWS_AT_ONCE, len(records))) + 0.5) / 2**64
        draws.append(measure(-np.log(uniform)[:, places]))
    deviations = np.concatenate(draws) - measure(np.ones((1, len(records))))
    images = hashlib.sha256(np.sort(identities).tobytes()).hexdigest()
    return Draws(metric, images, deviations.round(DECIMALS).tolist())


def map_draws(records: Records, errors: Errors) -> Draws | None:
    return metric_draws("map50", records, WeightedMap(errors, len(records)))


class WeightedMap:
    """The mean area under the classes' precision-recall curves, where each image counts as often as its weight."""

    def __init__(self, errors: Errors, image_count: int) -> None:
        detections = errors.detections
        ranked = errors.ranking[~errors.is_ignored[errors.ranking]]
        ranked = ranked[np.argsort(detections.classes[ranked], kind="stable")]
        classes, images, is_hit = detections.classes[ranked], detections.images[ranked], errors.is_hit[ranked]

        # Precision is read only at hits. So each detection is counted once, at the next hit of its class.
        hit_classes = classes[is_hit]
        next_hits = is_hit.cumsum() - is_hit
        counts = np.append(hit_classes, -1)[next_hits] == classes
        self.detections_up_to_hit = _counts(next_hits[counts], images[counts], (len(hit_classes), image_count))
        self.hit_images = images[is_hit]
        self.class_starts = np.searchsorted(hit_classes, np.arange(errors.class_count + 1))
        self.objects = _counts(errors.objects.classes, errors.objects.images, (errors.class_count, image_count))
        self.labels = np.flatnonzero(errors.object_counts).tolist()

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        weights = np.ascontiguousarray(weights.T)
        detections = self.detections_up_to_hit @ weights
        objects = self.objects @ weights
        total = np.zeros(weights.shape[1])
        for label in self.labels:
            rows = slice(*self.class_starts[label : label + 2])
            hits = weights[self.hit_images[rows]]
            precisions = hits.cumsum(0) / detections[rows].cumsum(0)
            best_from_here_on = np.maximum.accumulate(precisions[::-1])[::-1]
            total += (best_from_here_on * hits).sum(0) / objects[label]
        return total / len(self.labels)


def _counts(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows)), (rows, columns)), shape)


def paired_interval(difference: float, first: Draws, second: Draws) -> tuple[float, float] | None:
    """The 95% interval of the `difference` between two runs' metrics. None unless they had the same images."""
    if (first.metric, first.images) != (second.metric, second.images):
        return None
    low, high = (difference + np.quantile(np.subtract(first.deviations, second.deviations), [0.025, 0.975])).tolist()
    return low, high


class Gain(NamedTuple):
    """How much higher one result's mAP50 is than another's, on the same images."""

    value: float
    standard_error: float  # 0 if there are too few images to tell
    interval: tuple[float, float] | None  # 95%


def map_gains(results: Sequence[DetectionScores], baseline: DetectionScores) -> list[Gain]:
    records = baseline.evaluator.ground_truth
    baseline_draws = map_draws(records, baseline.errors)
    gains = []
    for result in results:
        value = result.protocol_metrics()["map50"] - baseline.protocol_metrics()["map50"]
        if baseline_draws and (draws := map_draws(records, result.errors)):
            deviations = np.subtract(draws.deviations, baseline_draws.deviations)
            bias = float(deviations.mean())  # of the draws, which is large where classes have only a few objects
            gains.append(Gain(value, float(deviations.std()), paired_interval(value - bias, draws, baseline_draws)))
        else:
            gains.append(Gain(value, 0, None))
    return gains
