"""YOLO sets: a text file of labels for each image, and a description or a list of class names."""

import os
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.console import progress
from espalier.io.files import contains_words
from espalier.io.findings import UnusableRows, note, skippable
from espalier.io.folders import files_below
from espalier.records import Record, Records
from espalier.vision.image_index import images_below
from espalier.vision.images import image_size

from ..reading.locate import LAYOUT_DEPTH, annotation_candidates, entries
from ..reading.object_log import warn
from ..reading.parts import Parts, arrange_parts, divide_into_parts
from . import voc
from .yolo_descriptions import Description, read_description, read_names
from .yolo_label_files import NAMES_FILES, find_label_files
from .yolo_lines import LabelReader, holds_labels

DESCRIPTION_SUFFIXES = (".yaml", ".yml", ".data")
_USUAL_DESCRIPTIONS = ("data.yaml", "data.yml", "dataset.yaml")


def has_usual_description(folder: Path) -> bool:
    """labelImg writes no YAML, only `classes.txt`."""
    if any((folder / name).is_file() for name in _USUAL_DESCRIPTIONS):
        return True
    has_names = (folder / "classes.txt").is_file() or (folder / "labels/classes.txt").is_file()
    return has_names and not voc.has_usual_loose_files(folder)


def is_yolo(folder: Path) -> bool:
    """Darknet's own folder has descriptions and names too, but no labels."""
    if not (_description_files(folder) or _names_files(folder)):
        return False
    return any(holds_labels(folder / file) for file in files_below(folder, LAYOUT_DEPTH))


def _description_files(folder: Path) -> list[Path]:
    for name in _USUAL_DESCRIPTIONS:
        if (folder / name).is_file():
            return [folder / name]
    files = [file for file in entries(folder) if file.suffix.lower() in DESCRIPTION_SUFFIXES]
    return [
        file
        for file in files
        if contains_words(file, "names") and (contains_words(file, "train") or contains_words(file, "val"))
    ]


def _names_files(folder: Path) -> list[Path]:
    """The lists of class names, the topmost first."""
    candidates = annotation_candidates(folder, (".txt", ".labels", ".names"))
    files = [file for file in candidates if file.name.lower() in NAMES_FILES or file.suffix == ".names"]
    return sorted(files, key=lambda file: len(file.parts))


def read_yolo(place: Path) -> Parts:
    """`place` is a set's folder, or the file that describes it."""
    files = [place] if place.is_file() else _description_files(place)
    if len(files) > 1:
        raise UserError(f"{place} has {some_of(file.name for file in files)}. Choose with data.boxes=FILE.")
    if files:
        return arrange_parts(files[0], _SetReader(read_description(files[0]), files[0]).read())
    images = [place / image for image in images_below(place)]
    description = Description(place, {"train": images}, read_names(_names_files(place)[0]))
    return divide_into_parts(place, _SetReader(description, None).read()["train"])


class _SetReader:
    """Reads the labels of a set's images, and says which label files and images were left without each other."""

    def __init__(self, description: Description, description_file: Path | None) -> None:
        self.description = description
        self.description_file = description_file  # None if the set has only a list of names
        self.source = description_file or description.root
        self.label_reader = LabelReader(self.source, description.keypoint_values)
        self.odd_files = UnusableRows(f"label files of {self.source}")
        self.used_files: set[Path] = set()
        self.label_files_in = cache(find_label_files)
        self.class_names_in = cache(self._class_names_in)

    def read(self) -> dict[str, Records]:
        """The records of each split."""

        @cache  # `val` may repeat `train`
        def pack(images: tuple[Path, ...]) -> Records:
            return Records.pack(self.description.root, self._records(images))

        images_by_split = self.description.images
        parts = {split: pack(tuple(images)) for split, images in images_by_split.items()}
        self._check_label_files([image for images in images_by_split.values() for image in images])
        for split, images in images_by_split.items():
            self._check_unlabelled_images(split, images)
        self.label_reader.report()
        return parts

    def _label_file(self, image: Path) -> Path | None:
        return self.label_files_in(image.parent).by_image.get(image.name)

    def _records(self, images: tuple[Path, ...]) -> Iterator[Record]:
        """An image without a label file shows no object."""
        for image in progress(images, "Reading YOLO labels"):
            record = Record(os.path.relpath(image, self.description.root), size=image_size(image) or (0, 0))
            label_file = self._label_file(image)
            if label_file is None:
                yield record
                continue
            self.used_files.add(label_file)
            names = self.class_names_in(label_file.parent)
            with self.odd_files.skipping():
                yield record._replace(boxes=tuple(self.label_reader.boxes(label_file, names, record.size)))

    def _class_names_in(self, folder: Path) -> dict[int, str]:
        """labelImg writes a list into every folder, with the classes in the order in which it met them."""
        described_names = self.description.names
        names_file = next(filter(Path.is_file, (folder / name for name in NAMES_FILES)), None)
        if names_file is None:
            is_below_root = self.description.root in folder.parents
            return self.class_names_in(folder.parent) if is_below_root else described_names
        if self.description_file is None:
            return read_names(names_file)

        described_index = {name: index for index, name in described_names.items()}
        with skippable():
            local_names = read_names(names_file)
            if moved := [name for index, name in local_names.items() if described_index.get(name, index) != index]:
                raise UserError(
                    f"{names_file} and {self.description_file} give {some_of(moved)} different numbers. "
                    "Correct the names, or delete the list that the labels do not follow."
                )
        return described_names

    def _check_label_files(self, images: list[Path]) -> None:
        """A label file without an image does harm where an image lacks its file, and so seems to show nothing."""
        unlabelled = [image for image in images if not self._label_file(image)]
        example_in_folder = {image.parent: image for image in unlabelled}
        misnamed: dict[Path, Path] = {}  # label files, each with an image that it may have been meant for
        for folder, image in example_in_folder.items():
            misnamed |= dict.fromkeys(self.label_files_in(folder).unmatched, image)
        for file, image in misnamed.items():
            self.odd_files.add(f"{file} matches no image, while images such as {image.name} have no label file.")
        for image in unlabelled:
            xml = image.with_suffix(".xml")
            if contains_words(xml, "<bndbox"):
                self.odd_files.add(f"{image} has its boxes in {xml.name}, not in a YOLO file. Use one format for all.")
        self.odd_files.settle(len(self.used_files) + len(self.odd_files.causes))
        self._note_unused_files({image.parent for image in images}, {*self.used_files, *misnamed})

    def _note_unused_files(self, image_folders: Collection[Path], accounted_for: Collection[Path]) -> None:
        root = self.description.root
        text_files = [root / file for file in files_below(root, LAYOUT_DEPTH) if file.lower().endswith(".txt")]
        for folder in image_folders:
            text_files += self.label_files_in(folder).unmatched

        @cache
        def inode(folder: Path) -> int:  # links and letter case give a folder several paths
            return folder.stat().st_ino

        remaining = {(inode(file.parent), file.name): file for file in text_files}
        for file in accounted_for:
            remaining.pop((inode(file.parent), file.name), None)
        unused = sorted(filter(holds_labels, remaining.values()))
        if problems := [f"{file} is not used: no split has an image for it." for file in unused]:
            note(f"{len(problems):,} label files are left over. {problems[0]}", problems)

    def _check_unlabelled_images(self, split: str, images: list[Path]) -> None:
        unlabelled = [image for image in images if not self._label_file(image)]
        if not unlabelled:
            return
        part = f"{self.source}, {split}" if self.description_file else str(self.source)
        if len(unlabelled) < len(images):
            tell = warn if len(unlabelled) > len(images) / 2 else note
            tell(f"{part}: {len(unlabelled):,} of {len(images):,} images have no label file, so they count as empty.")
        elif split != "test" or len(self.description.images) == 1:  # a test split may come without its labels
            with skippable():
                raise UserError(
                    f"{part}: no image has a label file. That of {images[0]} is {images[0].stem}.txt, beside it or in "
                    "a folder `labels` in place of `images`."
                )
