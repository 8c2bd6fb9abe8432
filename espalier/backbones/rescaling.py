"""Bringing pretrained convolutions to the scale that a recipe's learning rate for SGD assumes."""

import math
from collections import Counter
from typing import cast

import torch
from torch import Tensor, nn

from espalier.backbones.winograd import WinogradConv

TRIAL_SIDE = 128  # of the image that shows how the layers are connected


@torch.no_grad()
def rescale_convolutions(network: nn.Module) -> None:
    """Shrink each convolution that feeds a batch norm to the scale of He's initialisation. The outputs stay.

    Batch norm cancels such a layer's scale, but SGD moves the layer by the inverse square of it. Some of timm's weights
    are ten times that scale, so at darknet's rate they would hardly learn.
    """
    for convolution, norm in _normalised_convolutions(network):
        weight = convolution.weight
        fan_in = weight[0].numel()
        he_scale = math.sqrt(2 / fan_in)
        scale = weight.square().mean().sqrt().item()
        factor = min(1.0, he_scale / scale)
        for tensor in (weight, convolution.bias, norm.running_mean):
            if tensor is not None:
                tensor.mul_(factor)
        if norm.running_var is not None:  # batch norm divides by sqrt(variance + eps), which must shrink by `factor`
            norm.running_var.add_(norm.eps).mul_(factor**2).sub_(norm.eps).clamp_(min=0)


def _normalised_convolutions(network: nn.Module) -> list[tuple[nn.Conv2d, nn.BatchNorm2d]]:
    """Each plain convolution whose output goes to one batch norm and nowhere else, found by a trial pass."""
    convolution_of_output: dict[Tensor, nn.Conv2d] = {}  # tensors are hashed by identity
    links: list[tuple[nn.Conv2d, Tensor, nn.BatchNorm2d]] = []

    def record(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module) in (nn.Conv2d, WinogradConv):
            convolution_of_output[output] = cast(nn.Conv2d, module)
        elif isinstance(module, nn.BatchNorm2d) and inputs[0] in convolution_of_output:
            links.append((convolution_of_output[inputs[0]], inputs[0], module))

    hooks = [module.register_forward_hook(record) for module in network.modules()]
    features = _trial_pass(network)
    for hook in hooks:
        hook.remove()

    use_counts = _count_uses(features)
    return [(convolution, norm) for convolution, output, norm in links if use_counts[output.grad_fn] == 1]


def _trial_pass(network: nn.Module) -> Tensor:
    """The output for a black image, with its autograd graph. The statistics of batch norm stay as they are."""
    was_training = network.training
    network.eval()
    with torch.enable_grad():
        image = torch.zeros(1, 3, TRIAL_SIDE, TRIAL_SIDE, requires_grad=True)
        features = network(image.clone())  # a leaf of the graph could not be changed in place
    network.train(was_training)
    return features


def _count_uses(result: Tensor) -> Counter[object]:
    """For each operation in the autograd graph of `result`, how many operations take its output."""
    use_counts: Counter[object] = Counter()
    waiting = [result.grad_fn]
    while waiting:
        operation = waiting.pop()
        if operation is None:  # an input that needs no gradient
            continue
        for source, _ in operation.next_functions:
            use_counts[source] += 1
            if use_counts[source] == 1:
                waiting.append(source)
    return use_counts
