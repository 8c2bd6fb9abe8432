"""Fitting the SVMs and the box regressors. One pass over the training images' proposals feeds both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from espalier.io.console import progress
from espalier.records import Records
from espalier.stages import shared_map, stage_state
from espalier.vision.boxes import iou_matrix
from rcnn_context.detector.box_regression import RegressionSettings, encode_deltas, fit_ridge
from rcnn_context.detector.heads import LinearHeads
from rcnn_context.detector.inputs import CachedInputs, DetectorInput
from rcnn_context.detector.network import RegionFeatures
from rcnn_context.detector.objects import Objects
from rcnn_context.detector.svm import HARD_SCORE, ClassSvm, SvmSettings
from rcnn_context.state import State

FEATURE_NORM = 20.0  # fc7 is scaled to this mean length for the SVMs, as in R-CNN
NORM_IMAGES = 8  # are enough to measure that length
NORM_REGIONS = 200  # of each, at most
MAX_NEGATIVES_PER_IMAGE = 100  # for each class
# A round is the images that are mined with the same SVMs.
SHORTEST_ROUND = 4
LONGEST_ROUND = 64


class Positives(NamedTuple):
    """The objects of an image. A stopped run stores this as a tuple, so the fields keep their order."""

    features: np.ndarray  # (N, size of fc7) scaled, in float16
    classes: np.ndarray  # (N,)


class RegressionExamples(NamedTuple):
    """Proposals that lie on an object. A stopped run stores this as a tuple, so the fields keep their order."""

    features: np.ndarray  # (N, size of the box layer) in float16
    deltas: np.ndarray  # (N, 4) to the object
    regressors: np.ndarray  # (N,) the box regressor that each is for


class MinedImage(NamedTuple):
    negatives: list[np.ndarray]  # for each class, (N, size of fc7) scaled, in float16
    examples: RegressionExamples


@dataclass(frozen=True)
class Miner:
    records: Records
    classes: Sequence[str]
    inputs: CachedInputs
    svm_settings: SvmSettings
    regression_settings: RegressionSettings

    def fit(self, seed: int) -> LinearHeads:
        """Every rank must call this. `seed` decides the order of the images."""
        rows = np.random.default_rng(seed).permutation(len(self.records)).tolist()
        scale = self._feature_scale(rows[:NORM_IMAGES])
        positives = self._all_positives(rows, scale)
        svms = [
            ClassSvm(positives.features[positives.classes == class_index], self.svm_settings)
            for class_index in range(len(self.classes))
        ]

        # A regressor's examples are shared out among its objects, so that memory is bounded and no object crowds it.
        object_counts = np.bincount(self._regressors_of(positives.classes), minlength=len(self.classes))
        examples_per_object = self.regression_settings.max_examples / object_counts.clip(1)

        examples = self._mine_all(rows, scale, svms, examples_per_object)
        box_weight, box_bias = self._fit_regressors(examples)
        return LinearHeads(
            svm_weight=_stacked_weights(svms) * scale,  # so that it takes fc7 as it comes
            svm_bias=torch.tensor([svm.bias for svm in svms]),
            box_weight=box_weight,
            box_bias=box_bias,
            box_layer=self.regression_settings.layer,
        )

    def _feature_scale(self, rows: list[int]) -> float:
        """The factor that gives fc7 a mean length of FEATURE_NORM."""

        def mean_norm(row: int) -> float:
            image, _ = self._load(row)
            stride = 1 + len(image.proposals) // NORM_REGIONS
            return self._features(image, image.proposals[::stride]).fc7.norm(dim=1).mean().item()

        norm = float(np.mean(shared_map(mean_norm, rows)))
        return FEATURE_NORM / max(1e-9, norm)

    def _all_positives(self, rows: list[int], scale: float) -> Positives:
        def positives_of(row: int) -> Positives:
            image, objects = self._load(row)
            is_trainable = ~objects.is_ignored
            # A proposal goes in front, so that the network gets a region even if the image has no object.
            boxes = np.vstack([image.proposals[:1], objects.boxes[is_trainable]])
            fc7 = self._features(image, boxes).fc7[1:]
            return Positives(_as_float16(fc7 * scale), objects.classes[is_trainable])

        by_image = shared_map(positives_of, rows, "Features of the ground-truth boxes", key="positives")
        features, classes = zip(*by_image, strict=True)
        return Positives(np.concatenate(features), np.concatenate(classes))

    def _mine_all(
        self, rows: list[int], scale: float, svms: list[ClassSvm], examples_per_object: np.ndarray
    ) -> RegressionExamples:
        """Train `svms` round by round, and collect the regressors' examples. It can resume after any round."""
        stage = stage_state()
        start: State = {"rounds": 0, "svms": [svm.state_dict() for svm in svms], "examples": []}
        state = stage.part("mining", start)
        for svm, svm_state in zip(svms, state["svms"], strict=True):
            svm.load_state_dict(svm_state)

        rounds = list(_rounds(rows))
        finished_rounds = rounds[: state["rounds"]]
        remaining_rounds = rounds[state["rounds"] :]
        finished_count = sum(map(len, finished_rounds))
        mine = partial(self._mine, scale, svms, examples_per_object)

        with progress(None, "Mining hard negatives", total=len(rows), initial=finished_count, unit="image") as bar:
            for round_rows in remaining_rounds:
                mined_images = shared_map(mine, round_rows)
                for class_index, svm in enumerate(svms):
                    negatives = np.concatenate([mined.negatives[class_index] for mined in mined_images])
                    svm.add_negatives(negatives, is_last=round_rows == rounds[-1])

                state["rounds"] += 1
                state["svms"] = [svm.state_dict() for svm in svms]
                state["examples"] += [mined.examples for mined in mined_images]
                bar.update(len(round_rows))
                stage.safe_point()

        features, deltas, regressors = zip(*state["examples"], strict=True)
        return RegressionExamples(np.concatenate(features), np.concatenate(deltas), np.concatenate(regressors))

    def _mine(self, scale: float, svms: list[ClassSvm], examples_per_object: np.ndarray, row: int) -> MinedImage:
        image, objects = self._load(row)
        features = self._features(image, image.proposals)
        rng = np.random.default_rng(row)
        negatives = self._hard_negatives(image.proposals, features.fc7 * scale, objects, svms, rng)
        examples = self._regression_examples(image.proposals, features, objects, examples_per_object, rng)
        return MinedImage(negatives, examples)

    def _hard_negatives(
        self, proposals: np.ndarray, fc7: Tensor, objects: Objects, svms: list[ClassSvm], rng: np.random.Generator
    ) -> list[np.ndarray]:
        """For each class, the features of the best-scoring proposals that lie on none of its objects."""
        products = fc7 @ _stacked_weights(svms).to(fc7.device).T
        all_scores = products.cpu().numpy() + [svm.bias for svm in svms]
        ious = iou_matrix(proposals, objects.boxes)
        features = _as_float16(fc7)

        negatives = []
        for class_index, scores in enumerate(all_scores.T):
            iou_with_class = ious[:, objects.classes == class_index].max(1, initial=0)
            is_hard_negative = (iou_with_class < self.svm_settings.negative_iou) & (scores > HARD_SCORE)
            shuffled = rng.permutation(np.flatnonzero(is_hard_negative))  # before the first fit, all scores tie
            hardest_first = shuffled[np.argsort(-scores[shuffled], kind="stable")]
            negatives.append(features[hardest_first[:MAX_NEGATIVES_PER_IMAGE]])
        return negatives

    def _regression_examples(
        self,
        proposals: np.ndarray,
        features: RegionFeatures,
        objects: Objects,
        examples_per_object: np.ndarray,
        rng: np.random.Generator,
    ) -> RegressionExamples:
        assigned, ious = objects.assign(proposals)
        is_close = ious > self.regression_settings.min_iou
        regressors = self._regressors_of(objects.classes)

        chosen: list[int] = []
        for object_index in np.flatnonzero(~objects.is_ignored):
            on_object = rng.permutation(np.flatnonzero(is_close & (assigned == object_index)))
            count = int(examples_per_object[regressors[object_index]] + rng.random())  # rounded at random
            chosen += on_object[:count].tolist()

        indices = np.array(chosen, int)
        return RegressionExamples(
            features=_as_float16(features.layer(self.regression_settings.layer)[indices]),
            deltas=encode_deltas(proposals[indices], objects.boxes[assigned[indices]]),
            regressors=regressors[assigned[indices]],
        )

    def _fit_regressors(self, examples: RegressionExamples) -> tuple[Tensor, Tensor]:
        """The weights (regressors, 4, size of the box layer) and the biases (regressors, 4)."""
        regressor_count = len(self.classes) if self.regression_settings.per_class else 1
        weights = []
        biases = []
        for regressor in progress(range(regressor_count), "Box regression"):
            is_its_example = examples.regressors == regressor
            features = torch.from_numpy(examples.features[is_its_example])
            deltas = torch.from_numpy(examples.deltas[is_its_example])
            weight, bias = fit_ridge(features, deltas, self.regression_settings.ridge)
            weights.append(weight)
            biases.append(bias)
        return torch.stack(weights), torch.stack(biases)

    def _regressors_of(self, classes: np.ndarray) -> np.ndarray:
        """The index of the box regressor that serves each of these classes."""
        return classes if self.regression_settings.per_class else np.zeros_like(classes)

    def _load(self, row: int) -> tuple[DetectorInput, Objects]:
        record = self.records[row]
        return self.inputs(self.records.root, record), Objects.from_record(record, self.classes)

    def _features(self, image: DetectorInput, boxes: np.ndarray) -> RegionFeatures:
        return self.inputs.network.features(image.source, image.as_fractions(boxes))


def _rounds(rows: list[int]) -> Iterator[list[int]]:
    """Rounds are short at first, while the SVMs are still poor, and then double."""
    start = 0
    while start < len(rows):
        length = min(LONGEST_ROUND, max(SHORTEST_ROUND, start))
        yield rows[start : start + length]
        start += length


def _stacked_weights(svms: list[ClassSvm]) -> Tensor:
    """(classes, size of fc7)"""
    return torch.from_numpy(np.stack([svm.weight for svm in svms]))


def _as_float16(features: Tensor) -> np.ndarray:
    return features.half().cpu().numpy()
