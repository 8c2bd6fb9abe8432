"""Convolution by Winograd's method (Lavin and Gray, 2016): a quarter of the multiplications for 3 x 3 kernels.

PyTorch's direct convolution already runs at a CPU's float32 peak, so doing less arithmetic is the only way to be
faster. The image is cut into overlapping tiles of n x n, with n = m + the kernel's side - 1. Tiles and kernels are
each transformed to n^2 values, which multiply as n^2 matrix products. A last transform gives a tile's m x m outputs.
"""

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
    step: int  # m
    halo: int  # how far a tile reaches beyond its outputs
    tile: Tensor  # (n^2, n^2)
    kernel: Tensor  # (n^2, kernel side^2)
    output: Tensor  # (m^2, n^2)


def _toom_cook(kernel_side: int, step: int) -> Transforms:
    """Convolution is a product of polynomials: evaluate them at n points, one being infinity, and interpolate."""
    side = step + kernel_side - 1
    points = np.array([0, 1, -1, 2, -2, 1 / 2, -1 / 2][: side - 1])

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    in_one_dimension = np.linalg.inv(evaluate(side)).T, evaluate(kernel_side), evaluate(step).T
    return Transforms(step, kernel_side // 2, *(torch.from_numpy(np.kron(m, m)).float() for m in in_one_dimension))


_TRANSFORMS = {shape: _toom_cook(*shape) for shape in ((3, 4), (3, 5), (5, 4))}  # longer tiles would round too coarsely


class WinogradConv(nn.Conv2d):
    """A padded 3 x 3 or 5 x 5 convolution, which takes the short cut where it pays: in float32 on a CPU.

    `step` is m. 5 suits a map of 13, which 4 would pad to 16.
    """

    kernels: Tensor | None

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
        is_for_a_compiler = torch.compiler.is_compiling()  # or for ONNX
        if (
            is_for_a_compiler
            or not self._suits_weights()
            or min(x.shape[2:]) < MIN_SIDE
            or torch.is_autocast_enabled("cpu")
        ):
            return super().forward(x)
        if self.kernels is not None:
            y = _convolve(x, self.kernels, self.transforms)
            return y if self.bias is None else y.add_(self.bias[:, None, None])
        y = _Winograd.apply(x, self.weight, self.transforms)
        return y if self.bias is None else y + self.bias[:, None, None]

    def _suits_weights(self) -> bool:
        return self.weight.is_cpu and self.weight.dtype == torch.float32 and self.in_channels >= MIN_CHANNELS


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
        step, halo, tile, kernel, output = ctx.transforms
        # One name is carried back through the transforms, so that each large tensor is freed once it is used.
        gradient = output.T @ _cut(gradient, step, halo=0)
        to_weight = gradient.permute(1, 2, 0) @ (tile @ _cut(x, step, halo)).transpose(0, 1)
        to_weight = kernel.T @ to_weight.transpose(0, 1)
        gradient = _multiply(gradient, _transform_kernels(weight, ctx.transforms).mT)
        gradient = tile.T @ gradient
        return (
            _add_up(gradient, step, halo, x.shape),
            to_weight.unflatten(1, weight.shape[2:]).permute(0, 3, 1, 2),
            None,
        )


def _convolve(x: Tensor, kernels: Tensor, transforms: Transforms) -> Tensor:
    """(B, C, H, W) with transformed kernels (n^2, K, C) to (B, K, H, W), channels last."""
    products = _multiply(transforms.tile @ _cut(x, transforms.step, transforms.halo), kernels)
    tiles = _as_grid(transforms.output @ products, transforms.step, 0, x.shape)
    return tiles.flatten(3, 4).flatten(1, 2)[:, : x.shape[2], : x.shape[3]].contiguous().permute(0, 3, 1, 2)


def _multiply(tiles: Tensor, kernels: Tensor) -> Tensor:
    """(tiles, n^2, C) by (n^2, K, C) to (tiles, n^2, K)."""
    if len(tiles) < MANY_TILES:
        return (tiles.transpose(0, 1) @ kernels.mT).transpose(0, 1)
    # A grouped convolution goes to oneDNN. A matrix product goes to MKL, which leaves AMD's AVX-512 half idle.
    as_image = tiles.reshape(1, len(tiles), 1, -1).permute(0, 3, 1, 2)
    products = F.conv2d(as_image, kernels.flatten(0, 1)[..., None, None], groups=len(kernels))
    return products.permute(0, 2, 3, 1).reshape(len(tiles), len(kernels), -1)


def _transform_kernels(weight: Tensor, transforms: Transforms) -> Tensor:
    """(K, C, side, side) to (n^2, K, C)."""
    return (transforms.kernel @ weight.detach().permute(0, 2, 3, 1).flatten(1, 2)).transpose(0, 1)


def _cut(x: Tensor, step: int, halo: int) -> Tensor:
    """(B, C, H, W) to (tiles, values of a tile, C). A tile is `step` a side, with `halo` more all round."""
    height, width, side = *x.shape[2:], step + 2 * halo
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, halo, halo + -width % step, halo, halo + -height % step))
    return padded.unfold(1, side, step).unfold(2, side, step).movedim(3, -1).reshape(-1, side**2, x.shape[1])


def _as_grid(tiles: Tensor, step: int, halo: int, shape: torch.Size) -> Tensor:
    """The tiles of images of this shape, as (B, rows, side, columns, side, channels)."""
    side = step + 2 * halo
    return tiles.view(shape[0], -(-shape[2] // step), -(-shape[3] // step), side, side, -1).transpose(2, 3)


def _add_up(tiles: Tensor, step: int, halo: int, shape: torch.Size) -> Tensor:
    """The adjoint of `_cut`: a tile's rows and columns past the first `step` fall on its neighbours."""
    grid, overlap = _as_grid(tiles, step, halo, shape), 2 * halo
    total = F.pad(grid[:, :, :step, :, :step], (0, 0, 0, 0, 0, 1, 0, 0, 0, 1))
    total[:, 1:, :overlap, :-1] += grid[:, :, step:, :, :step]
    total[:, :-1, :, 1:, :overlap] += grid[:, :, :step, :, step:]
    total[:, 1:, :overlap, 1:, :overlap] += grid[:, :, step:, :, step:]
    return total.flatten(3, 4).flatten(1, 2)[:, halo : halo + shape[2], halo : halo + shape[3]].permute(0, 3, 1, 2)
