"""The LightningModule of the WordTree classifier, which pretrains the detector."""

from typing import Any

import torch
from torch import Tensor

from espalier.loading.batches import TrainBatch
from yolo9000.models.classifier import Classifier
from yolo9000.modules.base import TreeMethod, TreeSettings, warn_of_leaves_without_images
from yolo9000.specs import ClassifierSpec


class TreeClassifier(TreeMethod[Classifier]):
    spec_type = ClassifierSpec

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = TreeSettings(**settings)

    def survey(self, datamodule: Any) -> ClassifierSpec:
        spec = self.survey_tree(datamodule.data)
        warn_of_leaves_without_images(spec)
        return ClassifierSpec(**dict(spec))

    def training_step(self, batch: TrainBatch, batch_idx: int) -> Tensor:
        targets = self.with_nodes(batch.targets)
        output = self.model(batch.images)
        with torch.autocast(self.device.type, enabled=False):
            # An image has one box, so its position in the batch is that box's index too.
            log_likelihoods = self.model.head.log_probability(output, targets.label_images, targets.label_classes)
        return self.total_loss({"class": -log_likelihoods.mean()}, output, targets)
