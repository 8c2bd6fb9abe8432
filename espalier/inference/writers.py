"""Writing predictions as they come, so that memory does not grow with the number of images."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from espalier.io.files import writing_json_list
from espalier.predictions import Prediction

Write = Callable[[Prediction], None]


class Writer(Protocol):
    output: str  # the name of the file or folder that it makes

    def writing(self, folder: Path) -> AbstractContextManager[Write]:
        """A function to call with each image's prediction. The output appears when the block ends without an error."""


class JsonWriter:
    output = "predictions.json"

    def writing(self, folder: Path) -> AbstractContextManager[Write]:
        return writing_json_list(folder / self.output, indent=1)
