"""Predictions as COCO results and as the VOC devkit's files."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from espalier.errors import UserError, some_of
from espalier.io.class_names import usual_name
from espalier.io.console import say
from espalier.io.files import write_text
from espalier.vision.image_index import ImageIndex

from .coco import read_ids

Entries = Sequence[dict[str, Any]]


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

    def __call__(self, folder: Path, entries: Entries) -> Path:
        found = [(entry["image"], one) for entry in entries for one in entry.get("objects", ())]
        results = [
            {
                "image_id": self.images[image],
                "category_id": self.categories[usual_name(one["label"])],
                "bbox": [*one["box"][:2], *(round(one["box"][at + 2] - one["box"][at], 1) for at in (0, 1))],
                "score": one["score"],
            }
            for image, one in found
            if usual_name(one["label"]) in self.categories
        ]
        if unknown := sorted({usual_name(one["label"]) for _, one in found} - self.categories.keys()):
            say(f"These labels have no category id, and are not in the COCO results: {some_of(unknown)}.")
        write_text(folder / self.output, json.dumps(results))
        return folder / self.output


class VocWriter:
    output = "results"

    def __init__(
        self, paths: Sequence[Path], classes: Sequence[str], category_ids: Mapping[str, str], annotations: Path | None
    ) -> None:
        self.images, self.classes = _stems(paths), classes

    def __call__(self, folder: Path, entries: Entries) -> Path:
        lines: dict[str, list[str]] = {name: [] for name in self.classes}
        for entry in entries:
            for one in entry.get("objects", ()):
                (x1, y1, x2, y2), image = one["box"], self.images[entry["image"]]
                lines.setdefault(one["label"], []).append(
                    f"{image} {one['score']} {x1 + 1:.1f} {y1 + 1:.1f} {x2} {y2}\n"
                )
        names = {"".join(one if one.isalnum() or one == "-" else "_" for one in label): label for label in lines}
        if len(names) < len(lines):
            raise UserError(
                f"The labels {some_of(lines.keys() - set(names.values()))} and others make the same file names."
            )
        for name, label in names.items():
            write_text(folder / self.output / f"comp4_det_test_{name}.txt", "".join(lines[label]))
        return folder / self.output


def _stems(paths: Sequence[Path]) -> dict[str, str]:
    owners: dict[str, Path] = {}
    for path in paths:
        if owners.setdefault(path.stem, path) != path:
            raise UserError(f"{owners[path.stem]} and {path} would have the same id in the results. Rename one.")
    return {str(path): stem for stem, path in owners.items()}


def _number_or_text(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
