"""A folder of images with files of their tags, as a set with splits."""

import os
from collections.abc import Collection
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.files import head_of
from espalier.io.findings import note
from espalier.loading.tag_tables import PREDICTION_TITLES, TagTable, names_an_image, plain_tag, read_tags_and_splits
from espalier.records import Record, Records
from espalier.vision.image_index import ImageIndex, images_below
from espalier.vision.images import SUFFIXES

from ..reading.box_splits import Parts, arrange, divide
from ..reading.locate import entries, find_images, subfolders
from ..reading.split_names import SPLITS, is_layout_folder, split_of, split_of_folder
from .tag_exports import PEEKED_BYTES, export_reader

TABLE_SUFFIXES = (".csv", ".tsv")
_PREDICTION_HEADER = ",".join(f'"{title}"' for title in PREDICTION_TITLES).encode()


def find_tag_files(root: Path) -> list[Path]:
    """In `root`, and in its folders that are named like `train` or `annotations`."""

    def is_tag_file(path: Path) -> bool:
        if path.suffix.lower() not in TABLE_SUFFIXES:
            return export_reader(path) is not None
        start = head_of(path, PEEKED_BYTES)
        if path.name == "predictions.csv" and _PREDICTION_HEADER in start:  # earlier releases left no marker
            return False
        # Further down, a stray table must not make a tagged set out of class folders or boxes.
        return path.parent == root or any(suffix.encode() in start.lower() for suffix in SUFFIXES)

    folders = [root, *(folder for folder in subfolders(root) if is_layout_folder(folder.name))]
    return [path for folder in folders for path in entries(folder) if is_tag_file(path)]


def read_tag_files(root: Path, found: list[Path]) -> Parts:
    """The labels are tags as they were typed. Images that no file lists have no tags."""
    images = dict.fromkeys(images_below(root))
    index = ImageIndex(images)
    chosen = _choose(root, found, index) if len(found) > 1 else {None: found[0]}

    typed: dict[str, list[str]] = {}
    members: dict[str, set[str]] = {}
    for split, file in chosen.items():
        known = {plain_tag(tag) for tags in typed.values() for tag in tags}
        table = _read(file, index, known)
        paths = find_images(root, list(table.tags), file, split)
        for name, tags in table.tags.items():
            path = _as_listed(paths.get(name, name), root, images)
            typed.setdefault(path, []).extend(tags)
            if own_split := table.splits.get(name, split):
                members.setdefault(own_split, set()).add(path)

    def records(paths: Collection[str]) -> Records:
        return Records.pack(root, (Record(path, labels=tuple(typed.get(path, ()))) for path in sorted(paths)))

    rest = {*images, *typed}.difference(*members.values())
    if not members:
        return divide(root, records(rest))
    if "train" in members and (unlisted := sorted(path for path in rest if typed.get(path))):
        note(f"{len(unlisted):,} tagged images of {root} are in no split, and are not used: {some_of(unlisted, 3)}.")
        rest.difference_update(unlisted)
    if "train" in members or any(map(typed.get, rest)):
        members.setdefault("train", set()).update(rest)
    return arrange(root, *(records(members.get(split, ())) for split in SPLITS))


def _as_listed(path: str, root: Path, images: Collection[str]) -> str:
    """`./a.jpg` and the absolute path of `a.jpg` are that image, and not two more."""
    relative = os.path.relpath(root / path, root) if path not in images else path
    return relative if relative in images else path


def _read(file: Path, index: ImageIndex, known: set[str]) -> TagTable:
    if read_export := export_reader(file):
        return read_export(file)
    return read_tags_and_splits(file, index, known)


def _choose(root: Path, found: list[Path], index: ImageIndex) -> dict[str | None, Path]:
    """The file of each split, and under None one that is about all images. Training's comes first."""
    by_split: dict[str | None, list[Path]] = {split: [] for split in (None, *SPLITS)}
    for file in found:
        if export_reader(file) or names_an_image(file, index):
            split = split_of_folder(str(file.parent.relative_to(root))) or split_of(file.stem)
            by_split[split].append(file)

    if called_tags := [file for file in by_split[None] if file.stem.lower() == "tags"]:
        by_split[None] = called_tags
    elif by_split["train"]:  # any other may be something like Kaggle's sample_submission.csv
        by_split[None] = [file for file in by_split[None] if file.stem.lower() in ("labels", "keywords")]
    if rivals := next((files for files in by_split.values() if len(files) > 1), None):
        names = some_of(str(file.relative_to(root)) for file in rivals)
        raise UserError(f"{root} has several tables: {names}. Set data.labels=FILE.")
    chosen = {split: files[0] for split, files in by_split.items() if files}
    if not chosen:
        raise UserError(f"None of {some_of(map(str, found))} names an image. It needs rows such as 'a.jpg,sea;sand'.")
    if unused := [str(file.relative_to(root)) for file in found if file not in chosen.values()]:
        note(f"These files of {root} are not used: {some_of(unused)}. data.labels=FILE chooses another table.")
    return chosen
