"""What the labelling tools' own formats share: files that each describe some images, gathered into one set."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from espalier.errors import UserError
from espalier.records import Record, Records

from ..reading.locate import annotation_candidates, find_images
from ..reading.object_log import ObjectLog, cause_of
from ..reading.parts import Parts, arrange_parts, divide_into_parts
from ..reading.split_names import SPLITS, split_of, split_of_folder


class ExportedImage(NamedTuple):
    record: Record  # with the image's name as the tool wrote it
    source: Path  # the file that describes it
    subset: str = ""  # the tool's name for its split

    @property
    def name(self) -> str:
        return f"{self.subset}/{self.record.file}" if self.subset else self.record.file


class ExportFormat(NamedTuple):
    suffix: str
    recognises: Callable[[Path], bool]  # a file, by its content
    read: Callable[[Path, ObjectLog], Iterator[ExportedImage]]

    def files_in(self, place: Path) -> list[Path]:
        candidates = [place] if place.is_file() else annotation_candidates(place, self.suffix)
        return [file for file in candidates if file.suffix.lower() == self.suffix and self.recognises(file)]


def read_export(place: Path, export_format: ExportFormat) -> Parts:
    """`place` is one file, or a folder with any number of them."""
    root = place.parent if place.is_file() else place
    log = ObjectLog(place)
    images_by_folder: dict[Path, list[ExportedImage]] = {}
    for file in export_format.files_in(place):
        try:
            for image in export_format.read(file, log):
                images_by_folder.setdefault(file.parent, []).append(image)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise UserError(f"{file} is not laid out as its format should be: {cause_of(error)}.") from error
    log.report()

    images = _by_path(root, images_by_folder)
    paths = sorted(images)
    records = Records.pack(root, (images[path].record._replace(file=path) for path in paths))
    rows_by_split: dict[str, list[int]] = {split: [] for split in SPLITS}
    for row, path in enumerate(paths):
        rows_by_split[split_of(images[path].subset) or "train"].append(row)
    if len(rows_by_split["train"]) == len(records):
        return divide_into_parts(root, records)
    return arrange_parts(place, {split: records.take(rows) for split, rows in rows_by_split.items()})


def _by_path(root: Path, images_by_folder: dict[Path, list[ExportedImage]]) -> dict[str, ExportedImage]:
    """By the path from `root` that each image has here."""
    by_path: dict[str, ExportedImage] = {}
    for folder, images in images_by_folder.items():
        split = split_of_folder(os.path.relpath(folder, root))
        paths = find_images(root, [image.name for image in images], images[0].source, split)
        for image in images:
            path = paths.get(image.name, image.record.file)
            if path in by_path:
                raise UserError(
                    f"{path} is labelled in {by_path[path].source} and again in {image.source}. Keep one of them."
                )
            by_path[path] = image
    return by_path
