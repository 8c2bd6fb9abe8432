"""The folder of images that `predict` draws its predictions on."""

import io
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from espalier.distributed.devices import usable_cores
from espalier.inference.writers import Write
from espalier.io.files import replacing
from espalier.io.folders import common_folder
from espalier.predictions import Prediction
from espalier.predictor import Predictor
from espalier.vision.images import read_image

DRAWN_SIDE = 1024  # larger photos may be drawn smaller, but keep at least this many pixels a side


class DrawingWriter:
    output = "pictures"

    def __init__(self, predictor: Predictor, paths: Sequence[Path]) -> None:
        self.predictor = predictor
        self.top_folder = common_folder(paths)

    @contextmanager
    def writing(self, folder: Path) -> Iterator[Write]:
        pending: deque[Future[None]] = deque()

        def write(prediction: Prediction) -> None:
            if "error" not in prediction:
                pending.append(pool.submit(self._draw, prediction, folder / self.output))
            if len(pending) > 2 * usable_cores():
                pending.popleft().result()

        with ThreadPoolExecutor(usable_cores()) as pool:
            yield write
            for drawing in pending:
                drawing.result()

    def _draw(self, prediction: Prediction, folder: Path) -> None:
        path = Path(prediction["image"])
        save_drawing(self.predictor.draw(read_image(path, DRAWN_SIDE), prediction), folder / self._name_for(path))

    def _name_for(self, path: Path) -> str:
        """Sub-folders are kept, and `a.png` becomes `a.png.jpg`, so that images of the same name stay apart."""
        name = os.path.relpath(path, self.top_folder)
        return name if path.suffix == ".jpg" and "." not in path.stem else f"{name}.jpg"


def save_drawing(drawing: Image.Image, path: Path) -> None:
    """By way of memory: Pillow does not notice when a full disk takes only a part of what it writes."""
    encoded = io.BytesIO()
    drawing.save(encoded, "JPEG", quality=90)
    with replacing(path, durable=False) as file:
        file.write(encoded.getbuffer())
