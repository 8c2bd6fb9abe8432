"""A dense layer for inference, through oneDNN. On AMD's processors, PyTorch's usual library takes a third longer."""

from typing import Self

import torch
from torch import Tensor, nn

MIN_ROWS = 256  # with fewer, laying the weights out for oneDNN costs more than it saves


class OneDnnLinear(nn.Linear):
    @classmethod
    def replacing(cls, linear: nn.Linear) -> Self:
        """A layer that shares the weights of `linear`."""
        layer = cls(linear.in_features, linear.out_features, device="meta")
        layer.weight = linear.weight
        layer.bias = linear.bias
        return layer

    def forward(self, x: Tensor) -> Tensor:
        if not self._suits(x):
            return super().forward(x)
        as_image = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        y = torch.mkldnn_convolution(as_image, self.weight[..., None, None], self.bias, (0, 0), (1, 1), (1, 1), 1)
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], self.out_features)

    def _suits(self, x: Tensor) -> bool:
        if torch.compiler.is_compiling() or not torch.backends.mkldnn.is_available():  # ONNX needs the plain layer
            return False
        is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        return x.is_cpu and is_float32 and x.numel() >= MIN_ROWS * self.in_features


def use_onednn_linear(network: nn.Module) -> None:
    """Change `network` in place. Its weights stay the same objects."""
    for name, layer in list(network.named_modules()):
        if type(layer) is nn.Linear:
            network.set_submodule(name, OneDnnLinear.replacing(layer))
