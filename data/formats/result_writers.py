"""Predictions as COCO results and as the VOC devkit's files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from espalier.errors import UserError, some_of
from espalier.inference.writers import Write
from espalier.io.class_names import usual_name
from espalier.io.console import say
from espalier.io.files import write_text, writing_json_list
from espalier.predictions import Prediction
from espalier.vision.image_index import ImageIndex

from .coco import read_ids


class CocoWriter:
    """Ids come from an instances file. Without one, an image's is its name, and a class's is as in training."""

    output = "results.json"

    def __init__(
        self, paths: Sequence[Path], classes: Sequence[str], category_ids: Mapping[str, str], annotations: Path | None
    ) -> None:
        ids = category_ids or {name: str(number) for number, name in enumerate(sorted(classes), 1)}
        self.categories: dict[str, Any] = {usual_name(name): _number_or_text(text) for name, text in ids.items()}
        if annotations is None:
            self.images = {path: _number_or_text(stem) for path, stem in _stems(paths).items()}
            return
        images, categories = read_ids(annotations)
        index, self.categories = ImageIndex(images), {usual_name(name): one for name, one in categories.items()}
        found = index.find_all((str(path.absolute()) for path in paths), annotations)
        files = {str(path): found[str(path.absolute())] for path in paths}
        if unlisted := [path for path, file in files.items() if file is None]:
            raise UserError(f"{annotations} does not list {some_of(unlisted)}.")
        self.images = {path: images[str(file)] for path, file in files.items()}

    @contextmanager
    def writing(self, folder: Path) -> Iterator[Write]:
        labels_without_id: set[str] = set()

        def write(prediction: Prediction) -> None:
            for found in prediction.get("objects", ()):
                label = usual_name(found["label"])
                if label not in self.categories:
                    labels_without_id.add(label)
                    continue
                x1, y1, x2, y2 = found["box"]
                append(
                    {
                        "image_id": self.images[prediction["image"]],
                        "category_id": self.categories[label],
                        "bbox": [x1, y1, round(x2 - x1, 1), round(y2 - y1, 1)],
                        "score": found["score"],
                    }
                )

        with writing_json_list(folder / self.output) as append:
            yield write
        if labels_without_id:
            left_out = some_of(sorted(labels_without_id))
            say(f"These labels have no category id, and are not in the COCO results: {left_out}.")


class VocWriter:
    output = "results"

    def __init__(
        self, paths: Sequence[Path], classes: Sequence[str], category_ids: Mapping[str, str], annotations: Path | None
    ) -> None:
        self.images, self.classes = _stems(paths), classes

    @contextmanager
    def writing(self, folder: Path) -> Iterator[Write]:
        """The lines are held until the end, because there may be more classes than a process may open files."""
        lines: dict[str, list[str]] = {name: [] for name in self.classes}

        def write(prediction: Prediction) -> None:
            image = self.images[prediction["image"]]
            for found in prediction.get("objects", ()):
                x1, y1, x2, y2 = found["box"]
                line = f"{image} {found['score']} {x1 + 1:.1f} {y1 + 1:.1f} {x2} {y2}\n"  # VOC counts pixels from 1
                lines.setdefault(found["label"], []).append(line)

        yield write
        names = {"".join(one if one.isalnum() or one == "-" else "_" for one in label): label for label in lines}
        if len(names) < len(lines):
            raise UserError(
                f"The labels {some_of(lines.keys() - set(names.values()))} and others make the same file names."
            )
        for name, label in names.items():
            write_text(folder / self.output / f"comp4_det_test_{name}.txt", "".join(lines[label]))


def _stems(paths: Sequence[Path]) -> dict[str, str]:
    owners: dict[str, Path] = {}
    for path in paths:
        if owners.setdefault(path.stem, path) != path:
            raise UserError(f"{owners[path.stem]} and {path} would have the same id in the results. Rename one.")
    return {str(path): stem for stem, path in owners.items()}


def _number_or_text(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
