"""Predictions as COCO results and as the VOC devkit's files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.inference.writers import Write
from espalier.io.class_names import coco_name
from espalier.io.console import say
from espalier.io.files import write_text, writing_json_list
from espalier.predictions import Prediction
from espalier.vision.image_index import ImageIndex

from .coco import read_ids

type Id = int | str


class CocoWriter:
    """One JSON list of detections, which refer to images and classes by id.

    Args:
        paths: The images. Without `annotations`, an image's id is its name.
        classes: The model's classes. Without other ids, they count from 1 in alphabetical order.
        category_ids: The id of each class in the training data, if it had any.
        annotations: A COCO instances file, whose ids are then used.
    """

    output = "results.json"

    def __init__(
        self, paths: Sequence[Path], classes: Sequence[str], category_ids: Mapping[str, str], annotations: Path | None
    ) -> None:
        self.image_ids: dict[str, Id]  # by the image's path
        ids_by_class: dict[str, Id]
        if annotations is None:
            self.image_ids = {path: _as_id(stem) for path, stem in _stems(paths).items()}
            ids_by_class = {name: _as_id(text) for name, text in category_ids.items()}
            if not ids_by_class:
                ids_by_class = {name: number for number, name in enumerate(sorted(classes), start=1)}
        else:
            ids_by_file, ids_by_class = read_ids(annotations)
            self.image_ids = _listed_ids(paths, ids_by_file, annotations)
        self.category_ids = {coco_name(name): category_id for name, category_id in ids_by_class.items()}

    @contextmanager
    def writing(self, folder: Path) -> Iterator[Write]:
        labels_without_id: set[str] = set()

        def write(prediction: Prediction) -> None:
            for detection in prediction.get("objects", ()):
                label = coco_name(detection["label"])
                if label not in self.category_ids:
                    labels_without_id.add(label)
                    continue
                x1, y1, x2, y2 = detection["box"]
                append(
                    {
                        "image_id": self.image_ids[prediction["image"]],
                        "category_id": self.category_ids[label],
                        "bbox": [x1, y1, round(x2 - x1, 1), round(y2 - y1, 1)],
                        "score": detection["score"],
                    }
                )

        with writing_json_list(folder / self.output) as append:
            yield write
        if labels_without_id:
            left_out = some_of(sorted(labels_without_id))
            say(f"These labels have no category id, and are not in the COCO results: {left_out}.")


class VocWriter:
    """A text file for each class. VOC has no ids, so the last two arguments, which every such writer gets, are idle."""

    output = "results"

    def __init__(
        self, paths: Sequence[Path], classes: Sequence[str], category_ids: Mapping[str, str], annotations: Path | None
    ) -> None:
        self.image_ids = _stems(paths)
        self.classes = classes

    @contextmanager
    def writing(self, folder: Path) -> Iterator[Write]:
        """The lines are held until the end, because there may be more classes than a process may open files."""
        lines: dict[str, list[str]] = {name: [] for name in self.classes}

        def write(prediction: Prediction) -> None:
            image_id = self.image_ids[prediction["image"]]
            for detection in prediction.get("objects", ()):
                x1, y1, x2, y2 = detection["box"]
                corners = f"{x1 + 1:.1f} {y1 + 1:.1f} {x2} {y2}"  # VOC counts pixels from 1
                lines.setdefault(detection["label"], []).append(f"{image_id} {detection['score']} {corners}\n")

        yield write
        label_of_file = {voc_file_name(label): label for label in lines}
        if clashing := lines.keys() - set(label_of_file.values()):
            raise UserError(f"The labels {some_of(clashing)} and others make the same file names.")
        for file_name, label in label_of_file.items():
            write_text(folder / self.output / file_name, "".join(lines[label]))


def voc_file_name(label: str) -> str:
    safe_label = re.sub(r"[^\w-]", "_", label)
    return f"comp4_det_test_{safe_label}.txt"


def _listed_ids(paths: Sequence[Path], ids_by_file: Mapping[str, Id], annotations: Path) -> dict[str, Id]:
    """The id that the file `annotations` gives to each image, by its path."""
    matches = ImageIndex(ids_by_file).find_all((str(path.absolute()) for path in paths), annotations)
    ids = {}
    unlisted = []
    for path in paths:
        if file := matches[str(path.absolute())]:
            ids[str(path)] = ids_by_file[file]
        else:
            unlisted.append(str(path))
    if unlisted:
        raise UserError(f"{annotations} does not list {some_of(unlisted)}.")
    return ids


def _stems(paths: Sequence[Path]) -> dict[str, str]:
    """The name of each image without its suffix, by its path."""
    path_of_stem: dict[str, Path] = {}
    for path in paths:
        first = path_of_stem.setdefault(path.stem, path)
        if first != path:
            raise UserError(f"{first} and {path} would have the same id in the results. Rename one.")
    return {str(path): stem for stem, path in path_of_stem.items()}


def _as_id(text: str) -> Id:
    return int(text) if text.isdecimal() else text
