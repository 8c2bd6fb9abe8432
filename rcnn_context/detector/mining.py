"""Fitting the SVMs and the box regressors in one pass over the training images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from espalier.io.console import progress
from espalier.records import Records
from espalier.stages import shared_map, stage_state
from espalier.vision.boxes import iou_matrix
from rcnn_context.detector.box_regression import RegressionSettings, fit_ridge, shifts_between
from rcnn_context.detector.detection import LinearHeads
from rcnn_context.detector.fine_tuning import Objects
from rcnn_context.detector.inputs import CachedViews, View
from rcnn_context.detector.svm import FEATURE_NORM, HARD, ClassSvm, SvmSettings

NORM_IMAGES = 8  # enough to measure the mean length of fc7
NEGATIVES_PER_IMAGE = 100  # for each class, the hardest
LARGEST_ROUND = 64  # images that are mined with the same SVMs


class Mined(NamedTuple):
    """What is kept of one image. Features are float16."""

    negatives: list[np.ndarray]  # fc7, for each class
    inputs: np.ndarray  # to the box regressors, of proposals that lie on an object
    shifts: np.ndarray
    classes: np.ndarray


@dataclass(frozen=True)
class Miner:
    records: Records
    classes: Sequence[str]
    views: CachedViews
    svm: SvmSettings
    regression: RegressionSettings

    def fit(self, seed: int) -> LinearHeads:
        order = np.random.default_rng(seed).permutation(len(self.records)).tolist()
        scale = FEATURE_NORM / max(1e-9, float(np.mean(shared_map(self._mean_norm, order[:NORM_IMAGES]))))
        found = shared_map(partial(self._positives, scale), order, "Features of the true boxes", key="positives")
        features, labels = map(np.concatenate, zip(*found, strict=True))
        svms = [ClassSvm(features[labels == index], self.svm) for index in range(len(self.classes))]
        # Spread each regressor's allowance over its objects, so that memory is bounded and no object crowds it.
        groups = labels if self.regression.per_class else 0 * labels
        allowance = self.regression.max_examples / np.bincount(groups, minlength=len(svms)).clip(1)

        notes, rounds = stage_state(), list(_rounds(order))
        state: dict[str, Any] = notes.part(
            "mining", {"rounds": 0, "svms": [svm.state() for svm in svms], "examples": []}
        )
        for svm, stored in zip(svms, state["svms"], strict=True):
            vars(svm).update(stored)
        done, examples = sum(map(len, rounds[: state["rounds"]])), state["examples"]
        with progress(None, "Mining hard negatives", total=len(order), initial=done, unit="image") as bar:
            for rows in rounds[state["rounds"] :]:
                mined = shared_map(partial(self._mine, scale, svms, allowance), rows)
                for index, svm in enumerate(svms):
                    svm.add(np.concatenate([one.negatives[index] for one in mined]), is_last=rows[-1] == order[-1])
                examples += [one[1:] for one in mined]
                state |= {"rounds": state["rounds"] + 1, "svms": [svm.state() for svm in svms]}
                bar.update(len(rows))
                notes.safe_point()

        inputs, shifts, owners = (torch.from_numpy(np.concatenate(column)) for column in zip(*examples, strict=True))
        members = [owners == group for group in range(len(svms) if self.regression.per_class else 1)]
        ridges = [
            fit_ridge(inputs[own], shifts[own], self.regression.ridge) for own in progress(members, "Box regression")
        ]
        box_weight, box_bias = map(torch.stack, zip(*ridges, strict=True))
        svm_weight = torch.from_numpy(np.stack([svm.weight for svm in svms])) * scale
        return LinearHeads(
            svm_weight, torch.tensor([svm.bias for svm in svms]), box_weight, box_bias, self.regression.layer
        )

    def _look(self, row: int) -> tuple[View, Objects]:
        record = self.records[row]
        return self.views(self.records.root, record), Objects.of(record, self.classes)

    def _features(self, view: View, boxes: np.ndarray) -> dict[str, torch.Tensor]:
        return self.views.network.features(view.source, view.fractions(boxes))

    def _mean_norm(self, row: int) -> float:
        view, _ = self._look(row)
        return self._features(view, view.proposals[:: 1 + len(view.proposals) // 200])["fc7"].norm(dim=1).mean().item()

    def _positives(self, scale: float, row: int) -> tuple[np.ndarray, np.ndarray]:
        view, objects = self._look(row)
        # With a proposal in front, so that there is a region even where there is no object.
        fc7 = self._features(view, np.vstack([view.proposals[:1], objects.boxes[~objects.ignore]]))["fc7"]
        return (fc7[1:] * scale).half().cpu().numpy(), objects.classes[~objects.ignore]

    def _mine(self, scale: float, svms: list[ClassSvm], allowance: np.ndarray, row: int) -> Mined:
        view, objects = self._look(row)
        layers = self._features(view, view.proposals)
        fc7 = layers["fc7"] * scale
        weights = torch.from_numpy(np.stack([svm.weight for svm in svms])).to(fc7.device)
        scores = (fc7 @ weights.T).cpu().numpy() + [svm.bias for svm in svms]
        overlaps, features, negatives = iou_matrix(view.proposals, objects.boxes), fc7.half().cpu().numpy(), []
        rng = np.random.default_rng(row)
        for index in range(len(svms)):
            is_negative = overlaps[:, objects.classes == index].max(1, initial=0) < self.svm.negative_iou
            hard = rng.permutation(np.flatnonzero(is_negative & (scores[:, index] > HARD)))  # at first all scores tie
            negatives.append(features[hard[np.argsort(-scores[hard, index], kind="stable")[:NEGATIVES_PER_IMAGE]]])

        nearest, best = objects.nearest(view.proposals)
        groups, near = objects.classes * self.regression.per_class, [np.zeros(0, int)]
        for index in np.flatnonzero(~objects.ignore).tolist():
            own = rng.permutation(np.flatnonzero((nearest == index) & (best > self.regression.min_iou)))
            near.append(own[: int(allowance[groups[index]] + rng.random())])
        chosen = np.concatenate(near)
        shifts = shifts_between(view.proposals[chosen], objects.boxes[nearest[chosen]])
        return Mined(
            negatives, layers[self.regression.layer][chosen].half().cpu().numpy(), shifts, groups[nearest[chosen]]
        )


def _rounds(rows: list[int]) -> Iterator[list[int]]:
    """Short at first, while the SVMs are still poor."""
    start = 0
    while start < len(rows):
        length = min(LARGEST_ROUND, max(4, start))
        yield rows[start : start + length]
        start += length
