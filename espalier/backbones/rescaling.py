"""Bringing pretrained convolutions to the scale that a recipe's SGD rate assumes."""

import math
from collections import Counter

import torch
from torch import Tensor, nn

PROBE_SIDE = 128


@torch.no_grad()
def rescale_convolutions(network: nn.Module) -> None:
    """Shrink each convolution that feeds a batch norm to the scale of He's initialisation. The outputs stay.

    Batch norm cancels such a layer's scale, but SGD moves the layer by the inverse square of it. Some of timm's weights
    are ten times that scale, so at darknet's rate they would hardly learn.
    """
    for convolution, norm in _normalised_convolutions(network):
        weight = convolution.weight
        factor = min(1.0, math.sqrt(2 / weight[0].numel()) / weight.square().mean().sqrt().item())
        for tensor in (weight, convolution.bias, norm.running_mean):
            if tensor is not None:
                tensor.mul_(factor)
        if norm.running_var is not None:
            norm.running_var.add_(norm.eps).mul_(factor**2).sub_(norm.eps).clamp_(min=0)


def _normalised_convolutions(network: nn.Module) -> list[tuple[nn.Conv2d, nn.BatchNorm2d]]:
    """Each plain convolution whose output goes to one batch norm and nowhere else, found by a trial pass."""
    makers: dict[int, nn.Conv2d] = {}
    outputs: list[Tensor] = []  # kept alive, so that no id is used twice
    pairs: list[tuple[nn.Conv2d, nn.BatchNorm2d, Tensor]] = []

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module) is nn.Conv2d:
            makers[id(output)] = module
            outputs.append(output)
        elif isinstance(module, nn.BatchNorm2d) and id(inputs[0]) in makers:
            pairs.append((makers[id(inputs[0])], module, inputs[0]))

    was_training = network.training
    hooks = [module.register_forward_hook(note) for module in network.modules()]
    with torch.enable_grad():
        result = network.eval()(torch.zeros(1, 3, PROBE_SIDE, PROBE_SIDE, requires_grad=True) * 1)
    for hook in hooks:
        hook.remove()
    network.train(was_training)

    readers = _count_readers(result)
    return [(convolution, norm) for convolution, norm, output in pairs if readers[output.grad_fn] == 1]


def _count_readers(result: Tensor) -> Counter[object]:
    """How many operations take the output of each operation that led to `result`."""
    readers: Counter[object] = Counter()
    waiting = [result.grad_fn]
    while waiting:
        for source, _ in getattr(waiting.pop(), "next_functions", ()):
            readers[source] += 1
            if readers[source] == 1:
                waiting.append(source)
    return readers
