"""From an image file to the inputs of an exported model, by what its `model.json` says and nothing else."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from espalier.vision.darknet_letterbox import darknet_letterbox
from espalier.vision.images import read_image
from espalier.vision.transforms import ResizeTransform, resize_all, resize_to_area

# The content of `model.json`. These keys say how an image is fed:
#   inputs: the shape (1, H, W, 3) of each input, by its name
#   fit: a key of `_FITTING`
#   shrink_to: the `needed_side` of `read_image`, or None
#   step: for the fit `area`, what the sides are multiples of
#   as_darknet: present and true if the letterbox is darknet's own
type ModelJson = dict[str, Any]

SQUARE_INPUT = "square"  # an input of this name has a fixed size, even where the others keep the image's shape

_DECODING = "Decode the image as RGB bytes, upright by its EXIF orientation."
_SHRINKING = (
    "Shrink a large image as Pillow does: open a JPEG with draft('RGB', (shrink_to, shrink_to)); then, if the "
    "shorter side is at least 2 x shrink_to, call reduce(shorter side // shrink_to)."
)
_BILINEAR = "Interpolate bilinearly, without antialiasing, as OpenCV's INTER_LINEAR does."
_FITTING = {
    "stretch": f"Stretch it to the input's height and width. {_BILINEAR}",
    "letterbox": f"Scale it to fit inside the input, and centre it on grey (128). {_BILINEAR}",
    "crop": f"Scale it to cover the input, and keep the centre. {_BILINEAR}",
    "area": (
        "Keep its shape: an input's height and width are free, and inputs lists those of a square image. For each "
        "input, with side as listed, scale = side / sqrt(height x width). Multiply height and width by scale, round "
        "each to a multiple of step, and clip it to between min(64, side) and 2 x side. Resize with OpenCV's "
        "INTER_AREA if scale < 1, and else with INTER_CUBIC."
    ),
}
_DARKNET_FITTING = (
    "Letterbox it as darknet does: scale it to fit inside the input with sides rounded down, bilinearly with corners "
    "aligned, and place it on grey (128) with margins rounded down."
)


class PreparedImage(NamedTuple):
    """An image that is ready for an exported model."""

    feed: dict[str, np.ndarray]  # RGB bytes (1, H, W, 3), by the input's name
    transform: ResizeTransform  # where the image lies in the input
    size: tuple[int, int]  # width and height of the upright file


def prepare(path: Path, facts: ModelJson) -> PreparedImage:
    """Read an image file, and resize it for the model whose `model.json` holds `facts`."""
    image = read_image(path, facts["shrink_to"])
    if facts["fit"] == "area":
        feed = {}
        for name, (_, side, _, _) in facts["inputs"].items():
            if name == SQUARE_INPUT:
                feed[name], _ = resize_all([image], side, "stretch")
            else:
                feed[name] = resize_to_area(image.pixels, side, facts["step"])[None]
        return PreparedImage(feed, ResizeTransform(), image.size)

    _, height, width, _ = facts["inputs"]["image"]
    if facts.get("as_darknet"):
        canvas, transform = darknet_letterbox(image.pixels, width, height)
        batch = canvas[None].round().byte().numpy()
    else:
        batch, (transform,) = resize_all([image], width, facts["fit"])
    return PreparedImage({"image": batch}, transform, image.size)


def preparation_steps(facts: ModelJson) -> list[str]:
    """What `prepare` does, in words, for those who have only the exported files."""
    steps = [_DECODING]
    if facts["shrink_to"]:
        steps.append(_SHRINKING)
    steps.append(_DARKNET_FITTING if facts.get("as_darknet") else _FITTING[facts["fit"]])
    if SQUARE_INPUT in facts["inputs"]:
        steps.append(f"The input {SQUARE_INPUT} is the exception. {_FITTING['stretch']}")
    return steps
