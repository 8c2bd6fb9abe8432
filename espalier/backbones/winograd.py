"""Convolution by Winograd's method (Lavin and Gray, 2016): a quarter of the multiplications for 3 x 3 kernels.

PyTorch's direct convolution already runs at a CPU's float32 peak, so doing less arithmetic is the only way to be
faster. The image is cut into overlapping tiles of n x n, with n = m + the kernel's side - 1. Tiles and kernels are
each transformed to n^2 values, which multiply as n^2 matrix products. A last transform gives a tile's m x m outputs.

In the shapes below, C and K are the input's and the output's channels, and T is the number of tiles in a batch.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Below these, the transforms cost more than the products save.
MIN_CHANNELS = 64
MIN_SIDE = 10
MANY_TILES = 256  # from here on, laying the kernels out for oneDNN pays


class Transforms(NamedTuple):
    """The matrices for one size of kernel and tile. Each acts on a flattened square."""

    step: int  # m: the distance between two tiles, and the side of a tile's outputs
    halo: int  # how far a tile reaches beyond its outputs
    tile: Tensor  # (n^2, n^2)
    kernel: Tensor  # (n^2, kernel side^2)
    output: Tensor  # (m^2, n^2)


def _toom_cook(kernel_side: int, step: int) -> Transforms:
    """Convolution is a product of polynomials: evaluate them at n points, one being infinity, and interpolate."""
    tile_side = step + kernel_side - 1
    finite_points = np.array([0, 1, -1, 2, -2, 1 / 2, -1 / 2][: tile_side - 1])

    def evaluation(terms: int) -> np.ndarray:
        """(n, terms): from a polynomial's coefficients to its values. That at infinity is its last coefficient."""
        return np.vstack([np.vander(finite_points, terms, increasing=True), np.eye(terms)[-1]])

    def in_two_dimensions(matrix: np.ndarray) -> Tensor:
        return torch.from_numpy(np.kron(matrix, matrix)).float()

    interpolation = np.linalg.inv(evaluation(tile_side))
    return Transforms(
        step=step,
        halo=kernel_side // 2,
        tile=in_two_dimensions(interpolation.T),
        kernel=in_two_dimensions(evaluation(kernel_side)),
        output=in_two_dimensions(evaluation(step).T),
    )


# By the kernel's side and m. With larger tiles, the rounding errors would be too large.
_TRANSFORMS = {shape: _toom_cook(*shape) for shape in ((3, 4), (3, 5), (5, 4))}


class WinogradConv(nn.Conv2d):
    """A padded convolution with stride 1. It uses Winograd's method where that pays: in float32 on a CPU.

    Args:
        inputs: C.
        outputs: K.
        kernel: The kernel's side, 3 or 5.
        bias: As for `nn.Conv2d`.
        step: m, which is 4, or 5 for a 3 x 3 kernel. 5 suits a map of side 13, which 4 would pad to 16.
    """

    kernels: Tensor | None  # transformed, (n^2, K, C), once `freeze` was called

    def __init__(self, inputs: int, outputs: int, kernel: int, bias: bool = False, step: int = 4) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2, bias=bias)
        self.transforms = _TRANSFORMS[kernel, step]
        self.register_buffer("kernels", None, persistent=False)

    @classmethod
    def replacing(cls, conv: nn.Conv2d, step: int) -> Self:
        """A layer that shares the weights of `conv`."""
        with torch.device("meta"):  # so that no random numbers are drawn
            layer = cls(conv.in_channels, conv.out_channels, conv.kernel_size[0], step=step)
        layer.weight = conv.weight
        layer.bias = conv.bias
        return layer

    def freeze(self) -> None:
        """Transform the kernels once, for inference. The weights must not change afterwards."""
        if self._suits_weights():
            self.kernels = _transform_kernels(self.weight, self.transforms).contiguous()

    def forward(self, x: Tensor) -> Tensor:
        if not self._suits_input(x):
            return super().forward(x)
        if self.kernels is not None:
            y = _convolve(x, self.kernels, self.transforms)
            return y if self.bias is None else y.add_(self.bias[:, None, None])
        y = _Winograd.apply(x, self.weight, self.transforms)
        return y if self.bias is None else y + self.bias[:, None, None]

    def _suits_weights(self) -> bool:
        return self.weight.is_cpu and self.weight.dtype == torch.float32 and self.in_channels >= MIN_CHANNELS

    def _suits_input(self, x: Tensor) -> bool:
        if torch.compiler.is_compiling():  # a compiler, like ONNX, does better with a plain convolution
            return False
        return self._suits_weights() and min(x.shape[2:]) >= MIN_SIDE and not torch.is_autocast_enabled("cpu")


class _Winograd(torch.autograd.Function):
    """Autograd alone would keep the transformed tiles, which are over twice the input. This makes them again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, transforms: Transforms) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.transforms = transforms
        return _convolve(x, _transform_kernels(weight, transforms), transforms)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        transforms: Transforms = ctx.transforms
        # One name is carried back through the steps of `_convolve`, so that each large tensor is freed once it is used.
        gradient = transforms.output.T @ _cut(gradient, transforms.step, halo=0)  # of the products, (T, n^2, K)
        weight_gradient = _weight_gradient(gradient, x, weight.shape, transforms)
        gradient = _multiply(gradient, _transform_kernels(weight, transforms).mT)  # of the transformed tiles
        gradient = transforms.tile.T @ gradient  # of the tiles, (T, n^2, C)
        input_gradient = _add_up(gradient, transforms.step, transforms.halo, x.shape)
        return input_gradient, weight_gradient, None


def _convolve(x: Tensor, kernels: Tensor, transforms: Transforms) -> Tensor:
    """(B, C, H, W) with transformed kernels (n^2, K, C) to (B, K, H, W), channels last."""
    height, width = x.shape[2:]
    products = _multiply(_transform_tiles(x, transforms), kernels)
    output_tiles = _as_grid(transforms.output @ products, transforms.step, 0, x.shape)
    y = _join(output_tiles)[:, :height, :width]
    return y.contiguous().permute(0, 3, 1, 2)


def _weight_gradient(product_gradient: Tensor, x: Tensor, weight_shape: torch.Size, transforms: Transforms) -> Tensor:
    """From the gradient of the products, (T, n^2, K), to that of the weights, (K, C, side, side)."""
    gradient = product_gradient.permute(1, 2, 0) @ _transform_tiles(x, transforms).transpose(0, 1)  # (n^2, K, C)
    gradient = transforms.kernel.T @ gradient.transpose(0, 1)  # (K, side^2, C)
    return gradient.unflatten(1, weight_shape[2:]).permute(0, 3, 1, 2)


def _multiply(tiles: Tensor, kernels: Tensor) -> Tensor:
    """(T, n^2, C) by (n^2, K, C) to (T, n^2, K): one matrix product for each of the n^2 values."""
    if len(tiles) < MANY_TILES:
        return (tiles.transpose(0, 1) @ kernels.mT).transpose(0, 1)
    # A grouped convolution goes to oneDNN. A matrix product goes to MKL, which leaves AMD's AVX-512 half idle.
    as_image = tiles.reshape(1, len(tiles), 1, -1).permute(0, 3, 1, 2)  # (1, n^2 C, T, 1)
    as_weights = kernels.flatten(0, 1)[..., None, None]  # (n^2 K, C, 1, 1)
    products = F.conv2d(as_image, as_weights, groups=len(kernels))
    return products.permute(0, 2, 3, 1).reshape(len(tiles), len(kernels), -1)


def _transform_tiles(x: Tensor, transforms: Transforms) -> Tensor:
    """(B, C, H, W) to (T, n^2, C)."""
    return transforms.tile @ _cut(x, transforms.step, transforms.halo)


def _transform_kernels(weight: Tensor, transforms: Transforms) -> Tensor:
    """(K, C, side, side) to (n^2, K, C)."""
    flat_kernels = weight.detach().permute(0, 2, 3, 1).flatten(1, 2)  # (K, side^2, C)
    return (transforms.kernel @ flat_kernels).transpose(0, 1)


def _cut(x: Tensor, step: int, halo: int) -> Tensor:
    """Cut (B, C, H, W) into tiles, (T, values of a tile, C). A tile is `step` a side, with `halo` more all round."""
    _, channels, height, width = x.shape
    side = step + 2 * halo
    # The right and the bottom edge are also filled up to whole tiles.
    right = halo + -width % step
    bottom = halo + -height % step
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, halo, right, halo, bottom))
    tiles = padded.unfold(1, side, step).unfold(2, side, step)  # (B, rows, columns, C, side, side)
    return tiles.movedim(3, -1).reshape(-1, side**2, channels)


def _as_grid(tiles: Tensor, step: int, halo: int, shape: torch.Size) -> Tensor:
    """The tiles of maps of this shape, as (B, rows, side, columns, side, channels)."""
    batch, _, height, width = shape
    side = step + 2 * halo
    rows = math.ceil(height / step)
    columns = math.ceil(width / step)
    return tiles.view(batch, rows, columns, side, side, -1).transpose(2, 3)


def _join(grid: Tensor) -> Tensor:
    """A grid of tiles that do not overlap, as maps (B, rows x side, columns x side, channels)."""
    return grid.flatten(3, 4).flatten(1, 2)


def _add_up(tiles: Tensor, step: int, halo: int, shape: torch.Size) -> Tensor:
    """The adjoint of `_cut`: sum overlapping tiles into maps of this shape, (B, C, H, W).

    A tile's rows and columns past the first `step` fall on its neighbours.
    """
    height, width = shape[2:]
    overlap = 2 * halo
    grid = _as_grid(tiles, step, halo, shape)
    total = F.pad(grid[:, :, :step, :, :step], (0, 0, 0, 0, 0, 1, 0, 0, 0, 1))  # one more row and column of tiles
    total[:, 1:, :overlap, :-1] += grid[:, :, step:, :, :step]  # onto the tile below
    total[:, :-1, :, 1:, :overlap] += grid[:, :, :step, :, step:]  # onto the tile to the right
    total[:, 1:, :overlap, 1:, :overlap] += grid[:, :, step:, :, step:]  # onto the one below that
    without_padding = _join(total)[:, halo : halo + height, halo : halo + width]
    return without_padding.permute(0, 3, 1, 2)
