"""The result of the stage `heads`: the SVMs and the box regressors, as linear layers on a region's features."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from rcnn_context.detector.network import LayerName, RegionFeatures
from rcnn_context.state import State

UNTRAINED_SCORE = -10.0  # of every region, for a class that had no object to learn from


@dataclass(frozen=True)
class LinearHeads:
    """There is either a box regressor for each class, or one for all."""

    svm_weight: Tensor  # (classes, size of fc7)
    svm_bias: Tensor  # (classes,)
    box_weight: Tensor  # (regressors, 4, size of the box layer)
    box_bias: Tensor  # (regressors, 4)
    box_layer: LayerName

    def scores(self, features: RegionFeatures) -> Tensor:
        """(regions, classes) The SVMs' margins."""
        return torch.addmm(self.svm_bias, features.fc7, self.svm_weight.T)

    def box_deltas(self, features: RegionFeatures) -> Tensor:
        """(regions, classes, 4)"""
        products = features.layer(self.box_layer) @ self.box_weight.flatten(0, 1).T
        deltas = products.unflatten(1, (-1, 4)) + self.box_bias
        return deltas.expand(-1, len(self.svm_bias), -1)

    def to(self, device: torch.device) -> Self:
        return replace(
            self,
            svm_weight=self.svm_weight.to(device),
            svm_bias=self.svm_bias.to(device),
            box_weight=self.box_weight.to(device),
            box_bias=self.box_bias.to(device),
        )

    def state_dict(self) -> State:
        return {
            "svm_weight": self.svm_weight,
            "svm_bias": self.svm_bias,
            "box_weight": self.box_weight,
            "box_bias": self.box_bias,
            "box_layer": self.box_layer,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        return cls(
            svm_weight=state["svm_weight"],
            svm_bias=state["svm_bias"],
            box_weight=state["box_weight"],
            box_bias=state["box_bias"],
            box_layer=state["box_layer"],
        )
