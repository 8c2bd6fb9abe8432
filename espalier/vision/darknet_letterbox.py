"""Darknet's own letterbox, which the weights in its files were trained with."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from espalier.vision.transforms import ResizeTransform

GREY = 127.5


def darknet_letterbox(pixels: np.ndarray, width: int, height: int) -> tuple[Tensor, ResizeTransform]:
    """Scale an image to fit inside a grey canvas, exactly as darknet does.

    The image's new size is rounded down, and the interpolation aligns the corners. Where the margin is odd, the
    transform is half a pixel off, as darknet's is.

    Args:
        pixels: (H, W, 3) RGB bytes.
        width: Of the canvas.
        height: Of the canvas.

    Returns:
        The canvas, (height, width, 3) as floats from 0 to 255, and where the image lies on it.
    """
    image_height, image_width = pixels.shape[:2]
    is_wider_than_canvas = width * image_height < height * image_width
    if is_wider_than_canvas:
        new_width = width
        new_height = max(1, image_height * width // image_width)
    else:
        new_width = max(1, image_width * height // image_height)
        new_height = height

    batch = torch.tensor(pixels).permute(2, 0, 1)[None].float()
    resized = F.interpolate(batch, (new_height, new_width), mode="bilinear", align_corners=True)

    top = (height - new_height) // 2
    left = (width - new_width) // 2
    canvas = torch.full((height, width, 3), GREY)
    canvas[top : top + new_height, left : left + new_width] = resized[0].permute(1, 2, 0)
    return canvas, ResizeTransform.centred(new_width / width, new_height / height)
