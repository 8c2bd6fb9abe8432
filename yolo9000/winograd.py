"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016): a quarter of the multiplications.

PyTorch's direct convolution already runs at a CPU's float32 peak, so doing less arithmetic is the only way to be
faster. The picture is cut into 6 x 6 tiles that overlap by 2. Tiles and kernels are each transformed to 36 values,
which multiply as 36 matrix products, and a last transform gives each tile's 4 x 4 outputs.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Below these, the transforms cost more than the products save.
MIN_CHANNELS = 64
MIN_SIDE = 10


def _in_two_dimensions(rows: list[list[float]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float64)
    return torch.kron(matrix, matrix).float()


_TILE = _in_two_dimensions(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = _in_two_dimensions(
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ]
)
_OUTPUT = _in_two_dimensions([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


class WinogradConv(nn.Conv2d):
    """A 3 x 3 convolution with padding 1, which takes the short cut where it pays: in float32 on a CPU."""

    kernels: Tensor | None

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)
        self.register_buffer("kernels", None, persistent=False)

    def freeze(self) -> None:
        """Transform the kernels once, for inference. The weights must not change afterwards."""
        if self._suits_weights():
            self.kernels = _transform_kernels(self.weight).mT.contiguous().mT  # the order that the products read

    def forward(self, x: Tensor) -> Tensor:
        if not self._suits_weights() or min(x.shape[2:]) < MIN_SIDE or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        y = _Winograd.apply(x, self.weight) if self.kernels is None else _convolve(x, self.kernels)
        return y if self.bias is None else y.add_(self.bias[:, None, None])

    def _suits_weights(self) -> bool:
        return self.weight.is_cpu and self.weight.dtype == torch.float32 and self.in_channels >= MIN_CHANNELS


class _Winograd(torch.autograd.Function):
    """Autograd alone would keep the transformed tiles, which are 2.25 times the input. This makes them again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, _transform_kernels(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        # One name is carried back through the transforms, so that each large tensor is freed once it is used.
        gradient = (_OUTPUT.T @ _cut(gradient, halo=0)).transpose(0, 1)
        to_weight = _KERNEL.T @ (gradient.mT @ (_TILE @ _cut(x, halo=1)).transpose(0, 1)).transpose(0, 1)
        gradient = (gradient @ _transform_kernels(weight)).transpose(0, 1)
        gradient = _TILE.T @ gradient
        return _add_up(gradient, x.shape), to_weight.unflatten(1, (3, 3)).permute(0, 3, 1, 2)


def _convolve(x: Tensor, kernels: Tensor) -> Tensor:
    """(B, C, H, W) with transformed kernels (36, K, C) to (B, K, H, W), channels last."""
    products = (_TILE @ _cut(x, halo=1)).transpose(0, 1) @ kernels.mT
    tiles = _as_grid(_OUTPUT @ products.transpose(0, 1), 4, x.shape)
    return tiles.flatten(3, 4).flatten(1, 2)[:, : x.shape[2], : x.shape[3]].contiguous().permute(0, 3, 1, 2)


def _transform_kernels(weight: Tensor) -> Tensor:
    """(K, C, 3, 3) to (36, K, C)."""
    return (_KERNEL @ weight.detach().permute(0, 2, 3, 1).flatten(1, 2)).transpose(0, 1)


def _cut(x: Tensor, halo: int) -> Tensor:
    """(B, C, H, W) to (tiles, values of a tile, C). A tile is 4 x 4, with `halo` more on each side."""
    height, width, side = *x.shape[2:], 4 + 2 * halo
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, halo, halo + -width % 4, halo, halo + -height % 4))
    return padded.unfold(1, side, 4).unfold(2, side, 4).movedim(3, -1).reshape(-1, side**2, x.shape[1])


def _as_grid(tiles: Tensor, side: int, shape: torch.Size) -> Tensor:
    """The tiles of pictures of this shape, as (B, rows, side, columns, side, channels)."""
    return tiles.view(shape[0], -(-shape[2] // 4), -(-shape[3] // 4), side, side, -1).transpose(2, 3)


def _add_up(tiles: Tensor, shape: torch.Size) -> Tensor:
    """The adjoint of `_cut` with a halo: each tile's last two rows and columns fall on its neighbours."""
    grid = _as_grid(tiles, 6, shape)
    total = F.pad(grid[:, :, :4, :, :4], (0, 0, 0, 0, 0, 1, 0, 0, 0, 1))
    total[:, 1:, :2, :-1] += grid[:, :, 4:, :, :4]
    total[:, :-1, :, 1:, :2] += grid[:, :, :4, :, 4:]
    total[:, 1:, :2, 1:, :2] += grid[:, :, 4:, :, 4:]
    return total.flatten(3, 4).flatten(1, 2)[:, 1 : 1 + shape[2], 1 : 1 + shape[3]].permute(0, 3, 1, 2)
