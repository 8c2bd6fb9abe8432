"""`predictions.csv`: a row for each tag of each image."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from espalier.inference.writers import Write
from espalier.io.tables import writing_table
from espalier.predictions import Prediction


class TagTableWriter:
    output = "predictions.csv"

    @contextmanager
    def writing(self, folder: Path) -> Iterator[Write]:
        with writing_table(folder / self.output) as append_row:
            append_row(("image", "tag", "score", "origin"))

            def write(prediction: Prediction) -> None:
                for tag in prediction["tags"]:
                    origin = "given" if tag["given"] else "added"
                    append_row((prediction["image"], tag["tag"], tag["score"], origin))

            yield write
