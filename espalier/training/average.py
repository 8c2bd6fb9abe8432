"""An exponential moving average (EMA) of a model's weights."""

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


@torch.no_grad()
def update_average(ema_model: nn.Module, model: nn.Module, step: int, decay: float) -> None:
    """Move the EMA model's weights and batch norm statistics towards the model's.

    Args:
        ema_model: A copy of `model`. It may share the frozen weights.
        model: The one that is being trained.
        step: Early on, the average looks back over only about a tenth of the steps, so it soon forgets the start.
        decay: The share of the average that a step keeps, once the run is long enough.
    """
    decay = min(decay, step / (step + 9))
    averages = []
    values = []
    for average, value in zip(_averaged_tensors(ema_model), _averaged_tensors(model), strict=True):
        if average is not value:
            averages.append(average)
            values.append(value)
    update_all = get_ema_multi_avg_fn(decay)  # in a few GPU kernels, not one for each tensor
    update_all(averages, values, step)


def _averaged_tensors(model: nn.Module) -> list[Tensor]:
    statistics = [buffer for buffer in model.buffers() if buffer.is_floating_point()]
    return [*model.parameters(), *statistics]
