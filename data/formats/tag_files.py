"""A folder of images with files of their tags, as a set with splits."""

import os
from collections.abc import Collection
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.files import read_head
from espalier.io.findings import note
from espalier.loading.keywords import read_keywords
from espalier.loading.tag_cells import Levels, plain_tag
from espalier.loading.tag_levels import Lineages, TagTable
from espalier.loading.tag_rows import names_an_image
from espalier.loading.tag_tables import PREDICTION_TITLES, read_tags_and_splits
from espalier.records import Record, Records
from espalier.vision.image_index import ImageIndex, images_below
from espalier.vision.images import SUFFIXES

from ..reading.locate import entries, find_images, subfolders
from ..reading.parts import Parts, arrange_parts, divide_into_parts
from ..reading.split_names import SPLITS, is_layout_folder, split_of, split_of_folder
from .tag_exports import PEEKED_BYTES, export_reader

TABLE_SUFFIXES = (".csv", ".tsv")
_PREDICTION_HEADER = ",".join(f'"{title}"' for title in PREDICTION_TITLES).encode()


def find_tag_files(root: Path) -> list[Path]:
    """In `root`, and in its folders that are named like `train` or `annotations`."""
    folders = [root, *(folder for folder in subfolders(root) if is_layout_folder(folder.name))]
    return [path for folder in folders for path in entries(folder) if _is_tag_file(path, root)]


def _is_tag_file(path: Path, root: Path) -> bool:
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return export_reader(path) is not None
    head = read_head(path, PEEKED_BYTES)
    if path.name == "predictions.csv" and _PREDICTION_HEADER in head:  # earlier releases did not mark their outputs
        return False
    # Further down, a stray table must not make a tagged set out of class folders or boxes.
    return path.parent == root or any(suffix.encode() in head.lower() for suffix in SUFFIXES)


def any_names_an_image(root: Path, files: list[Path]) -> bool:
    """A photo library may hold tables that have nothing to do with its tags."""
    index = ImageIndex(images_below(root))
    return any(export_reader(file) or names_an_image(file, index) for file in files)


def read_keyword_set(root: Path) -> tuple[Parts, Lineages] | None:
    """The photos of a folder with their own keywords, unless none has any."""
    images = images_below(root)
    table = read_keywords([root / image for image in images])
    if not table.tags:
        return None
    records = (Record(image, labels=tuple(table.tags.get(root / image, ()))) for image in images)
    return divide_into_parts(root, Records.pack(root, records)), table.lineages


def read_tag_files(root: Path, files: list[Path]) -> tuple[Parts, Lineages]:
    """The labels of the records are tags as they were typed. Images that no file lists have no tags."""
    images = dict.fromkeys(images_below(root))
    index = ImageIndex(images)
    file_of_split = _choose_files(root, files, index) if len(files) > 1 else {None: files[0]}

    tags_of_image: dict[str, list[str]] = {}
    images_by_split: dict[str, set[str]] = {}
    lineages: dict[str, Levels] = {}
    for file_split, file in file_of_split.items():
        known_tags = {plain_tag(tag) for tags in tags_of_image.values() for tag in tags}
        table = _read_file(file, index, known_tags)
        lineages |= table.lineages
        paths = find_images(root, list(table.tags), file, file_split)
        for name, tags in table.tags.items():
            image = _canonical_path(paths.get(name, name), root, images)
            tags_of_image.setdefault(image, []).extend(tags)
            if split := table.splits.get(name, file_split):
                images_by_split.setdefault(split, set()).add(image)

    def records(paths: Collection[str]) -> Records:
        return Records.pack(root, (Record(path, labels=tuple(tags_of_image.get(path, ()))) for path in sorted(paths)))

    in_no_split = {*images, *tags_of_image}.difference(*images_by_split.values())
    if not images_by_split:
        return divide_into_parts(root, records(in_no_split)), lineages

    tagged = sorted(image for image in in_no_split if tags_of_image.get(image))
    if "train" in images_by_split:
        if tagged:
            note(f"{len(tagged):,} tagged images of {root} are in no split, and are not used: {some_of(tagged, 3)}.")
        images_by_split["train"] |= in_no_split.difference(tagged)  # where they are counted as untagged
    elif tagged:
        images_by_split["train"] = in_no_split
    return arrange_parts(root, {split: records(paths) for split, paths in images_by_split.items()}), lineages


def _canonical_path(path: str, root: Path, images: Collection[str]) -> str:
    """`./a.jpg` and the absolute path of `a.jpg` are that image, and not two more."""
    if path in images:
        return path
    relative = os.path.relpath(root / path, root)
    return relative if relative in images else path


def _read_file(file: Path, index: ImageIndex, known_tags: set[str]) -> TagTable:
    if read_export := export_reader(file):
        return read_export(file)
    return read_tags_and_splits(file, index, known_tags)


def _choose_files(root: Path, files: list[Path], index: ImageIndex) -> dict[str | None, Path]:
    """In the order of reading: under None a file that is about all images, and then the file of each split."""
    candidates: dict[str | None, list[Path]] = {split: [] for split in (None, *SPLITS)}
    for file in files:
        if export_reader(file) or names_an_image(file, index):
            split = split_of_folder(str(file.parent.relative_to(root))) or split_of(file.stem)
            candidates[split].append(file)

    if called_tags := [file for file in candidates[None] if file.stem.lower() == "tags"]:
        candidates[None] = called_tags
    elif candidates["train"]:  # any other may be something like Kaggle's sample_submission.csv
        candidates[None] = [file for file in candidates[None] if file.stem.lower() in ("labels", "keywords")]

    chosen = {}
    for split, split_files in candidates.items():
        if len(split_files) > 1:
            names = some_of(str(file.relative_to(root)) for file in split_files)
            raise UserError(f"{root} has several tables: {names}. Set data.labels=FILE.")
        if split_files:
            chosen[split] = split_files[0]
    if not chosen:
        raise UserError(f"None of {some_of(map(str, files))} names an image. It needs rows such as 'a.jpg,sea;sand'.")
    if unused := [str(file.relative_to(root)) for file in files if file not in chosen.values()]:
        note(f"These files of {root} are not used: {some_of(unused)}. data.labels=FILE chooses another table.")
    return chosen
