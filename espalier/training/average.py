"""A moving average of a network's weights."""

import torch
from torch import Tensor, nn


@torch.no_grad()
def update_average(average: nn.Module, live: nn.Module, step: int, decay: float) -> None:
    """Early on the average looks back over only about a tenth of the steps, so it soon forgets the random start."""
    decay = min(decay, step / (step + 9))
    pairs = zip(averaged_tensors(average), averaged_tensors(live), strict=True)
    means, values = zip(*((mean, value) for mean, value in pairs if mean is not value), strict=True)  # frozen: shared
    torch._foreach_lerp_(means, values, 1 - decay)


def averaged_tensors(network: nn.Module) -> list[Tensor]:
    return [*network.parameters(), *(buffer for buffer in network.buffers() if buffer.is_floating_point())]
