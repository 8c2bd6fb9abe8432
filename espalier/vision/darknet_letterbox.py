"""Darknet's own way to lay an image on a network's input, which weights from its files were trained with."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from espalier.vision.transforms import ResizeTransform


def darknet_letterbox(pixels: np.ndarray, width: int, height: int) -> tuple[Tensor, ResizeTransform]:
    """To the last digit: the size is truncated, the corners are aligned, and an odd margin is half a pixel off."""
    rows, columns = pixels.shape[:2]
    is_wide = width * rows < height * columns
    inner = (max(1, rows * width // columns), width) if is_wide else (height, max(1, columns * height // rows))
    resized = F.interpolate(
        torch.tensor(pixels).permute(2, 0, 1)[None].float(), inner, mode="bilinear", align_corners=True
    )
    canvas, top, left = torch.full((height, width, 3), 127.5), (height - inner[0]) // 2, (width - inner[1]) // 2
    canvas[top : top + inner[0], left : left + inner[1]] = resized[0].permute(1, 2, 0)
    across, down = inner[1] / width, inner[0] / height
    return canvas, ResizeTransform((1 - across) / 2, (1 - down) / 2, across, down)
