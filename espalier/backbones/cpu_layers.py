"""The pass that swaps a network's plain layers for ones that are faster or leaner on a CPU.

The new layers compute the same and keep their weights' names, so checkpoints do not depend on this pass.
"""

from torch import nn

from espalier.backbones.pooling import LeanMaxPool
from espalier.backbones.winograd import WinogradConv

USUAL_TILE = 4


def use_cpu_layers(network: nn.Module, tile: int = USUAL_TILE) -> None:
    """Change `network` in place.

    Args:
        network: Its weights stay the same objects.
        tile: The side of a Winograd tile's output for 3 x 3 kernels, 4 or 5. A map is padded to a multiple of it.
    """
    for name, layer in list(network.named_modules()):
        if type(layer) is nn.Conv2d and _suits_winograd(layer):
            layer_tile = tile if layer.kernel_size == (3, 3) else USUAL_TILE
            network.set_submodule(name, WinogradConv.replacing(layer, layer_tile))
        elif type(layer) is nn.MaxPool2d and _halves_the_map(layer):
            network.set_submodule(name, LeanMaxPool())


def _suits_winograd(conv: nn.Conv2d) -> bool:
    keeps_size = (conv.kernel_size, conv.padding) in {((3, 3), (1, 1)), ((5, 5), (2, 2))}
    is_plain = conv.stride == conv.dilation == (1, 1) and conv.groups == 1 and conv.padding_mode == "zeros"
    return keeps_size and is_plain


def _halves_the_map(pool: nn.MaxPool2d) -> bool:
    has_2x2_windows = pool.kernel_size == 2 and pool.stride == 2
    is_plain = pool.padding == 0 and pool.dilation == 1 and not pool.ceil_mode
    return has_2x2_windows and is_plain
