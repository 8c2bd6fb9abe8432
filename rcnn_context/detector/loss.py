"""The loss of fine-tuning."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from rcnn_context.detector.network import RegionOutputs

DELTA_SCALE = 5  # the network learns box deltas times this, which brings them to about 1


class RegionTargets(NamedTuple):
    """The right answers for the R regions of a batch, image after image."""

    classes: Tensor  # (R,) the background's index is the number of classes
    box_deltas: Tensor  # (R, 4) to the region's object, unscaled. NaN where no object is near


def fine_tuning_loss(outputs: RegionOutputs, targets: RegionTargets, delta_weight: float) -> dict[str, Tensor]:
    """The terms `class`, a cross-entropy, and `shift`, an L1 loss on the box deltas. Each is a mean over the batch."""
    has_target = ~targets.box_deltas.isnan()
    errors = outputs.box_deltas - DELTA_SCALE * targets.box_deltas.nan_to_num()
    delta_loss = errors.abs().where(has_target, 0).mean()
    return {"class": F.cross_entropy(outputs.logits, targets.classes), "shift": delta_weight * delta_loss}
