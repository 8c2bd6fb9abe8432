"""The rescorer for candidates that the appearance model has moved and described."""

import numpy as np

from rcnn_context.features import feature_table, smooth_features
from rcnn_context.rescorer import Cued
from rcnn_context.structured.mean_field import MeanFieldModel


class VisualModel(MeanFieldModel):
    """The mean-field model, which here weighs the boosted model's features too.

    On a few hundred images, one linear model of all cues validates better than trees do.
    """

    def described(self, cued: Cued) -> Cued:
        boxes, confidences, classes, starts = cued.candidates
        table = feature_table(boxes, confidences, classes, starts, np.ones(len(classes), bool), self.class_count)
        return cued._replace(cues=np.hstack([cued.cues, smooth_features(table)]))
