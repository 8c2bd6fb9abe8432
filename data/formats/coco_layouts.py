"""Where a COCO set keeps its annotation files and its images."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from espalier.errors import UserError, some_of
from espalier.io.cache import file_stamp
from espalier.io.files import mentions
from espalier.io.findings import note
from espalier.loading.indexing import indexed
from espalier.records import Record, Records

from ..reading.box_checks import warn
from ..reading.locate import annotation_candidates, find_images, subfolders
from ..reading.split_names import IMAGE_FOLDERS, SPLITS, is_split_name, split_of, split_of_folder
from .coco import CocoSet, read_coco

YEARS = (2017, 2014)
PROBED_IMAGES = 20
_NAMED_LAYOUTS = ("annotations/instances_{}.json", "annotations/{}.json", "{}/_annotations.coco.json")
_LONE_FILES = (
    "annotations/instances_default.json",
    "annotations/instances.json",
    "annotations.json",
    "_annotations.coco.json",
)
# The rest of the official download: other tasks, and other years.
_OFFICIAL_FILE = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info|instances)_[a-z-]+201[457]\.json")


def official_files(folder: Path) -> dict[str, Path]:
    """By split, of the newest year that has any."""
    for year in YEARS:
        files = {split: folder / "annotations" / f"instances_{split}{year}.json" for split in SPLITS}
        if found := {split: file for split, file in files.items() if file.is_file()}:
            return found
    return {}


def usual_files(folder: Path) -> dict[str, Path]:
    """By split, the files whose names say that they are COCO's. A lone file is `train`."""
    if official := official_files(folder):
        return official
    files = {folder / name: "train" for name in _LONE_FILES}
    for word in ("train", "val", "valid", "test"):
        files |= {folder / layout.format(word): str(split_of(word)) for layout in _NAMED_LAYOUTS}
    return {split: file for file, split in files.items() if file.is_file() and not is_another_format(file)}


def is_another_format(file: Path) -> bool:
    """Other tools write an annotations.json too. A COCO file that is broken must still be found, to be explained."""
    signs = ('"image"', '"imagefilename"', '"filename"', '"result"')
    return not mentions(file, '"categories"') and any(mentions(file, sign) for sign in signs)


def is_coco(folder: Path) -> bool:
    return bool(usual_files(folder) or coco_files(folder))


def coco_files(folder: Path) -> list[Path]:
    """The files that hold COCO annotations, whatever their names."""
    files = [file for file in annotation_candidates(folder, ".json") if not _OFFICIAL_FILE.fullmatch(file.name)]
    return [file for file in files if mentions(file, '"images"', '"annotations"', '"categories"')]


def split_files(folder: Path) -> dict[str, Path]:
    """The annotation files of `train`, `val` and `test`, as far as there are any. Others are named."""
    chosen = usual_files(folder)
    others: dict[str, list[Path]] = {}
    for file in coco_files(folder):
        if file not in chosen.values():
            others.setdefault(split_of_folder(str(file.relative_to(folder))) or "train", []).append(file)
    for split, files in others.items():
        listed = some_of(str(file.relative_to(folder)) for file in files)
        if split in chosen:
            warn(f"{folder} also has {listed}. Only {chosen[split].name} is read for {split}.")
        elif len(files) > 1:
            raise UserError(f"{folder} has several COCO files: {listed}. Merge them, or set data.boxes=FILE.")
        else:
            chosen[split] = files[0]
    return {split: chosen[split] for split in SPLITS if split in chosen}


def read_split(folder: Path, file: Path) -> CocoSet:
    """With the paths that its images have here."""

    def read() -> tuple[Records, Any]:
        whole = read_coco(file, folder)
        return whole.records, whole[1:]

    records, ids = indexed(folder, [str(file), file_stamp(file)], read)
    names = [name.decode(errors="surrogateescape") for name in records.names()]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        problems = [f"{file} lists {name} more than once, so each entry has only some of its boxes." for name in twice]
        note(f"{len(twice):,} images have several ids. {problems[0]}", problems)
    root, found = _images(folder, file, names)
    if any(found.get(name, name) != name for name in names):
        renamed = Records.pack(root, (Record(found.get(name, name)) for name in names))
        records = replace(records, files=renamed.files)
    return CocoSet(replace(records, root=root), *ids)


def _images(folder: Path, file: Path, names: list[str]) -> tuple[Path, dict[str, str]]:
    """The folder of the images, and the path from there of each name that has one."""
    word = file.stem.removeprefix("instances_")
    split = split_of(file.stem) or (split_of(file.parent.name) if is_split_name(file.parent.name) else None)
    usual = [folder / word, folder / "images" / word, folder / "images"]
    for place in (*usual, file.parent, folder):
        if any((place / name).is_file() for name in names[:PROBED_IMAGES]):
            return place, find_images(place, names, file, split)

    own = [place for place in subfolders(folder) if split and split_of(place.name) == split]
    for place in (*own, *(file.parent / name for name in IMAGE_FOLDERS), *usual, folder):
        if found := find_images(place, names, file, split):
            return place, found
    if existing := next(filter(Path.is_dir, usual), None):
        return existing, {}  # screening names each image that is missing
    raise UserError(f"The images for {file} are missing. Put them in {folder / (word if split else 'images')}.")
