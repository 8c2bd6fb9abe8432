"""YOLO sets: a text file of labels for each image, and a description or a list of class names."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from espalier.errors import UserError, some_of
from espalier.io.console import progress
from espalier.io.files import mentions
from espalier.io.findings import OddRows, note, skippable
from espalier.io.folders import files_below
from espalier.records import Record, Records
from espalier.vision.image_index import ImageIndex, images_below
from espalier.vision.images import image_size, is_image

from ..reading.box_checks import warn
from ..reading.box_splits import Parts, arrange, divide
from ..reading.locate import LAYOUT_DEPTH, annotation_candidates, entries
from ..reading.split_names import IMAGE_FOLDERS, SPLITS
from . import voc
from .yolo_descriptions import Description, read_description, read_names
from .yolo_lines import LabelReader, holds_labels

DESCRIPTION_SUFFIXES = (".yaml", ".yml", ".data")
_USUAL_DESCRIPTIONS = ("data.yaml", "data.yml", "dataset.yaml")
_NAMES_FILES = ("classes.txt", "_darknet.labels", "obj.names", "classes.names")


def has_usual_description(folder: Path) -> bool:
    """labelImg writes no YAML, only `classes.txt`."""
    if any((folder / name).is_file() for name in _USUAL_DESCRIPTIONS):
        return True
    has_names = (folder / "classes.txt").is_file() or (folder / "labels/classes.txt").is_file()
    return has_names and not voc.has_usual_loose_files(folder)


def is_yolo(folder: Path) -> bool:
    """Darknet's own folder has descriptions and names too, but no labels."""
    if not (_descriptions(folder) or _names_files(folder)):
        return False
    return any(holds_labels(folder / file) for file in files_below(folder, LAYOUT_DEPTH))


def _descriptions(folder: Path) -> list[Path]:
    if usual := [folder / name for name in _USUAL_DESCRIPTIONS if (folder / name).is_file()]:
        return usual[:1]
    files = [file for file in entries(folder) if file.suffix.lower() in DESCRIPTION_SUFFIXES]
    return [file for file in files if mentions(file, "names") and (mentions(file, "train") or mentions(file, "val"))]


def _names_files(folder: Path) -> list[Path]:
    files = annotation_candidates(folder, (".txt", ".labels", ".names"))
    found = [file for file in files if file.name.lower() in _NAMES_FILES or file.suffix == ".names"]
    return sorted(found, key=lambda file: len(file.parts))


def read_yolo(place: Path) -> Parts:
    """`place` is a set's folder, or the file that describes it."""
    files = [place] if place.is_file() else _descriptions(place)
    if len(files) > 1:
        raise UserError(f"{place} has {some_of(file.name for file in files)}. Choose with data.boxes=FILE.")
    if not files:
        images = {"train": [place / file for file in images_below(place)]}
        description = Description(place, images, read_names(_names_files(place)[0]))
        return divide(place, _SetReader(description, None).read()["train"])
    parts = _SetReader(read_description(files[0]), files[0]).read()
    return arrange(files[0], *map(parts.get, SPLITS))


class _FolderLabels(NamedTuple):
    """Of one folder of images."""

    files: dict[str, Path]  # by the name of the image
    strays: list[Path]  # that hold labels, but match no image


class _SetReader:
    def __init__(self, description: Description, file: Path | None) -> None:
        self.description = description
        self.file = file  # None if the set has only a list of names
        self.source = file or description.root
        self.lines = LabelReader(self.source, description.keypoint_values)
        self.odd_files = OddRows(f"label files of {self.source}")
        self.used: set[Path] = set()
        self.labels_of = cache(_labels_of)
        self.names_for = cache(self._names_for)

    def read(self) -> dict[str, Records]:
        root = self.description.root
        pack = cache(lambda images: Records.pack(root, self._records(images)))  # `val` may repeat `train`
        parts = {split: pack(tuple(images)) for split, images in self.description.images.items()}
        self._account_for_label_files()
        for split, images in self.description.images.items():
            self._account_for_images(split, images)
        self.lines.settle()
        return parts

    def _label_file(self, image: Path) -> Path | None:
        return self.labels_of(image.parent).files.get(image.name)

    def _records(self, images: tuple[Path, ...]) -> Iterator[Record]:
        """An image without a label file shows no object."""
        for image in progress(images, "Reading YOLO labels"):
            record = Record(os.path.relpath(image, self.description.root), size=image_size(image) or (0, 0))
            if (file := self._label_file(image)) is None:
                yield record
                continue
            self.used.add(file)
            names = self.names_for(file.parent)
            with self.odd_files.skipping():
                yield record._replace(boxes=tuple(self.lines.boxes(file, names, record.size)))

    def _names_for(self, folder: Path) -> dict[int, str]:
        """labelImg writes a list into every folder, with the classes in the order in which it met them."""
        names = self.description.names
        own = next(filter(Path.is_file, (folder / name for name in _NAMES_FILES)), None)
        if own is None:
            is_below_root = self.description.root in folder.parents
            return self.names_for(folder.parent) if is_below_root else names
        if self.file is None:
            return read_names(own)
        numbers = {name: number for number, name in names.items()}
        with skippable():
            if moved := [name for number, name in read_names(own).items() if numbers.get(name, number) != number]:
                raise UserError(
                    f"{own} and {self.file} give {some_of(moved)} different numbers. "
                    "Correct the names, or delete the list that the labels do not follow."
                )
        return names

    def _account_for_label_files(self) -> None:
        """A label file without an image does harm where an image lacks its file, and so seems to show nothing."""
        images = [image for listed in self.description.images.values() for image in listed]
        bare_images = {image.parent: image for image in images if not self._label_file(image)}
        misnamed = {file: bare for folder, bare in bare_images.items() for file in self.labels_of(folder).strays}
        for file, bare in misnamed.items():
            self.odd_files.add(f"{file} matches no image, while images such as {bare.name} have no label file.")
        for image in images:
            if not self._label_file(image) and mentions(twin := image.with_suffix(".xml"), "<bndbox"):
                self.odd_files.add(f"{image} has its boxes in {twin.name}, not in a YOLO file. Use one format for all.")
        self.odd_files.settle(len(self.used) + len(self.odd_files.causes))

        root = self.description.root
        present = [root / file for file in files_below(root, LAYOUT_DEPTH) if file.lower().endswith(".txt")]
        present += [file for folder in {image.parent for image in images} for file in self.labels_of(folder).strays]
        inode = cache(lambda folder: folder.stat().st_ino)  # links and letter case give a folder several paths
        left_over = {(inode(file.parent), file.name): file for file in present}
        for file in (*self.used, *misnamed):
            left_over.pop((inode(file.parent), file.name), None)
        unused = sorted(filter(holds_labels, left_over.values()))
        if problems := [f"{file} is not used: no split has an image for it." for file in unused]:
            note(f"{len(problems):,} label files are left over. {problems[0]}", problems)

    def _account_for_images(self, split: str, images: list[Path]) -> None:
        bare = [image for image in images if not self._label_file(image)]
        part = f"{self.source}, {split}" if self.file else str(self.source)
        if bare and len(bare) == len(images):
            with skippable():
                if split != "test" or len(self.description.images) == 1:
                    raise UserError(
                        f"{part}: no image has a label file. That of {bare[0]} is {bare[0].stem}.txt, beside it or in "
                        "a folder `labels` in place of `images`."
                    )
        elif bare:
            say = warn if len(bare) > len(images) / 2 else note
            say(f"{part}: {len(bare):,} of {len(images):,} images have no label file, so they count as empty.")


def _labels_of(folder: Path) -> _FolderLabels:
    images = [file.name for file in entries(folder) if is_image(file.name)]
    texts = {
        file.stem: file
        for place in _label_folders(folder)
        for file in entries(place)
        if file.suffix.lower() == ".txt" and file.name.lower() not in _NAMES_FILES
    }
    stems = {image: image.rpartition(".")[0] for image in images}
    files = {image: texts[stem] for image, stem in stems.items() if stem in texts}
    strays = []
    index = ImageIndex(image for image in images if image not in files)
    for stem in sorted(texts.keys() - set(stems.values())):
        if (image := index.find(stem, texts[stem])) and image not in files:
            files[image] = texts[stem]
        elif holds_labels(texts[stem]):
            strays.append(texts[stem])
    return _FolderLabels(files, strays)


def _label_folders(folder: Path) -> list[Path]:
    """Where the labels of a folder of images may lie. Of two files for one image, that in the later folder counts."""
    kinds = {name.casefold() for name in IMAGE_FOLDERS}
    places = [folder / "labels", folder]
    for depth in reversed(range(len(folder.parts))):
        if folder.parts[depth].casefold() in kinds:
            before, after = folder.parts[:depth], folder.parts[depth + 1 :]
            places.insert(0, Path(*before, "annotations", *after))
            mirrors = [Path(*before, name, *after) for name in ("Labels", "labels")]
            if any(map(Path.is_dir, mirrors)):
                return places + mirrors
    return places
