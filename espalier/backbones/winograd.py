"""Convolution by Winograd's method (Lavin and Gray, 2016): a quarter of the multiplications for 3 x 3 kernels.

PyTorch's direct convolution already runs at a CPU's float32 peak, so doing less arithmetic is the only way to be
faster. The picture is cut into overlapping tiles of n x n, with n = 3 + the kernel's side. Tiles and kernels are each
transformed to n^2 values, which multiply as n^2 matrix products. A last transform gives each tile's 4 x 4 outputs.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Below these, the transforms cost more than the products save.
MIN_CHANNELS = 64
MIN_SIDE = 10


class Transforms(NamedTuple):
    halo: int  # how far a tile reaches beyond its 4 x 4 outputs
    tile: Tensor  # (n^2, n^2)
    kernel: Tensor  # (n^2, kernel side^2)
    output: Tensor  # (16, n^2)


def _toom_cook(kernel_side: int) -> Transforms:
    """Convolution is a product of polynomials: evaluate them at n points, one being infinity, and interpolate."""
    points = np.array([0, 1, -1, 2, -2, 1 / 2, -1 / 2][: kernel_side + 2])

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    in_one_dimension = np.linalg.inv(evaluate(kernel_side + 3)).T, evaluate(kernel_side), evaluate(4).T
    return Transforms(kernel_side // 2, *(torch.from_numpy(np.kron(m, m)).float() for m in in_one_dimension))


_TRANSFORMS = {side: _toom_cook(side) for side in (3, 5)}


class WinogradConv(nn.Conv2d):
    """A padded 3 x 3 or 5 x 5 convolution, which takes the short cut where it pays: in float32 on a CPU."""

    kernels: Tensor | None

    def __init__(self, inputs: int, outputs: int, kernel: int, bias: bool = False) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2, bias=bias)
        self.register_buffer("kernels", None, persistent=False)

    def freeze(self) -> None:
        """Transform the kernels once, for inference. The weights must not change afterwards."""
        if self._suits_weights():
            self.kernels = _transform_kernels(self.weight).mT.contiguous().mT  # the order that the products read

    def forward(self, x: Tensor) -> Tensor:
        if not self._suits_weights() or min(x.shape[2:]) < MIN_SIDE or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        transforms = _TRANSFORMS[self.kernel_size[0]]
        y = _Winograd.apply(x, self.weight) if self.kernels is None else _convolve(x, self.kernels, transforms)
        return y if self.bias is None else y + self.bias[:, None, None]

    def _suits_weights(self) -> bool:
        return self.weight.is_cpu and self.weight.dtype == torch.float32 and self.in_channels >= MIN_CHANNELS


class _Winograd(torch.autograd.Function):
    """Autograd alone would keep the transformed tiles, which are over twice the input. This makes them again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, _transform_kernels(weight), _TRANSFORMS[weight.shape[2]])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        halo, tile, kernel, output = _TRANSFORMS[weight.shape[2]]
        # One name is carried back through the transforms, so that each large tensor is freed once it is used.
        gradient = (output.T @ _cut(gradient, halo=0)).transpose(0, 1)
        to_weight = kernel.T @ (gradient.mT @ (tile @ _cut(x, halo)).transpose(0, 1)).transpose(0, 1)
        gradient = (gradient @ _transform_kernels(weight)).transpose(0, 1)
        gradient = tile.T @ gradient
        return _add_up(gradient, halo, x.shape), to_weight.unflatten(1, weight.shape[2:]).permute(0, 3, 1, 2)


def _convolve(x: Tensor, kernels: Tensor, transforms: Transforms) -> Tensor:
    """(B, C, H, W) with transformed kernels (n^2, K, C) to (B, K, H, W), channels last."""
    products = (transforms.tile @ _cut(x, transforms.halo)).transpose(0, 1) @ kernels.mT
    tiles = _as_grid(transforms.output @ products.transpose(0, 1), 4, x.shape)
    return tiles.flatten(3, 4).flatten(1, 2)[:, : x.shape[2], : x.shape[3]].contiguous().permute(0, 3, 1, 2)


def _transform_kernels(weight: Tensor) -> Tensor:
    """(K, C, side, side) to (n^2, K, C)."""
    return (_TRANSFORMS[weight.shape[2]].kernel @ weight.detach().permute(0, 2, 3, 1).flatten(1, 2)).transpose(0, 1)


def _cut(x: Tensor, halo: int) -> Tensor:
    """(B, C, H, W) to (tiles, values of a tile, C). A tile is 4 x 4, with `halo` more on each side."""
    height, width, side = *x.shape[2:], 4 + 2 * halo
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, halo, halo + -width % 4, halo, halo + -height % 4))
    return padded.unfold(1, side, 4).unfold(2, side, 4).movedim(3, -1).reshape(-1, side**2, x.shape[1])


def _as_grid(tiles: Tensor, side: int, shape: torch.Size) -> Tensor:
    """The tiles of pictures of this shape, as (B, rows, side, columns, side, channels)."""
    return tiles.view(shape[0], -(-shape[2] // 4), -(-shape[3] // 4), side, side, -1).transpose(2, 3)


def _add_up(tiles: Tensor, halo: int, shape: torch.Size) -> Tensor:
    """The adjoint of `_cut`: a tile's rows and columns past the fourth fall on its neighbours."""
    grid, overlap = _as_grid(tiles, 4 + 2 * halo, shape), 2 * halo
    total = F.pad(grid[:, :, :4, :, :4], (0, 0, 0, 0, 0, 1, 0, 0, 0, 1))
    total[:, 1:, :overlap, :-1] += grid[:, :, 4:, :, :4]
    total[:, :-1, :, 1:, :overlap] += grid[:, :, :4, :, 4:]
    total[:, 1:, :overlap, 1:, :overlap] += grid[:, :, 4:, :, 4:]
    return total.flatten(3, 4).flatten(1, 2)[:, halo : halo + shape[2], halo : halo + shape[3]].permute(0, 3, 1, 2)
