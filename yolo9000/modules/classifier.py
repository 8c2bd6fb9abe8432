"""The LightningModule of the WordTree classifier, which pretrains the detector."""

from typing import Any

import torch
from torch import Tensor

from espalier.loading.batches import TrainBatch
from yolo9000.modules.base import TreeMethod, TreeSettings


class TreeClassifier(TreeMethod):
    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = TreeSettings(**settings)

    def training_step(self, batch: TrainBatch, batch_idx: int) -> Tensor:
        features, targets = self.learner(batch.images), batch.targets
        with torch.autocast(self.device.type, enabled=False):
            nodes = self.node_of_class[targets.label_classes]
            surprise = -self.learner.head.log_probability(features, targets.label_images, nodes)
        return self.total_loss({"class": surprise.mean()}, features, targets)
