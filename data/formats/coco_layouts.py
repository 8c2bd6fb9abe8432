"""Where a COCO set keeps its annotation files and its images."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.cache import Cache, file_stamp
from espalier.io.files import contains_words
from espalier.io.findings import note
from espalier.loading.indexing import indexed
from espalier.records import Record, Records

from ..reading.locate import annotation_candidates, find_images, subfolders
from ..reading.object_log import warn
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
        if existing := {split: file for split, file in files.items() if file.is_file()}:
            return existing
    return {}


def usual_files(folder: Path) -> dict[str, Path]:
    """By split, the files whose names say that they are COCO's. A lone file is `train`."""
    if official := official_files(folder):
        return official
    split_of_file = {folder / name: "train" for name in _LONE_FILES}
    for word in ("train", "val", "valid", "test"):
        split_of_file |= {folder / layout.format(word): str(split_of(word)) for layout in _NAMED_LAYOUTS}
    return {split: file for file, split in split_of_file.items() if file.is_file() and not is_another_format(file)}


def is_another_format(file: Path) -> bool:
    """Other tools write an annotations.json too. A COCO file that is broken must still be found, to be explained."""
    signs = ('"image"', '"imagefilename"', '"filename"', '"result"')
    return not contains_words(file, '"categories"') and any(contains_words(file, sign) for sign in signs)


def is_coco(folder: Path) -> bool:
    return bool(usual_files(folder) or coco_files(folder))


def coco_files(folder: Path) -> list[Path]:
    """The files that hold COCO annotations, whatever their names."""
    files = [file for file in annotation_candidates(folder, ".json") if not _OFFICIAL_FILE.fullmatch(file.name)]
    return [file for file in files if contains_words(file, '"images"', '"annotations"', '"categories"')]


def split_files(folder: Path) -> dict[str, Path]:
    """The annotation files of `train`, `val` and `test`, as far as there are any. Unused ones are reported."""
    chosen = usual_files(folder)
    others: dict[str, list[Path]] = {}
    for file in coco_files(folder):
        if file not in chosen.values():
            split = split_of_folder(str(file.relative_to(folder))) or "train"
            others.setdefault(split, []).append(file)
    for split, files in others.items():
        listed = some_of(str(file.relative_to(folder)) for file in files)
        if split in chosen:
            warn(f"{folder} also has {listed}. Only {chosen[split].name} is read for {split}.")
        elif len(files) > 1:
            raise UserError(f"{folder} has several COCO files: {listed}. Merge them, or set data.boxes=FILE.")
        else:
            chosen[split] = files[0]
    return {split: chosen[split] for split in SPLITS if split in chosen}


def read_split(folder: Path, file: Path, cache: Cache | None = None) -> CocoSet:
    """One annotation file of the set in `folder`, with the paths that its images have on this computer."""

    def read() -> tuple[Records, list[dict[str, str]]]:
        coco_set = read_coco(file, folder)
        return coco_set.records, [coco_set.image_ids, coco_set.category_ids, coco_set.supercategories]

    records, (image_ids, category_ids, supercategories) = indexed(cache, folder, [str(file), file_stamp(file)], read)
    names = [name.decode(errors="surrogateescape") for name in records.names()]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        problem = "{} lists {} more than once, so each entry has only some of its boxes."
        problems = [problem.format(file, name) for name in repeated]
        note(f"{len(repeated):,} images have several ids. {problems[0]}", problems)

    image_folder, path_of_name = _locate_images(folder, file, names)
    paths = [path_of_name.get(name, name) for name in names]
    if paths != names:
        records = replace(records, files=Records.pack(image_folder, map(Record, paths)).files)
    return CocoSet(replace(records, root=image_folder), image_ids, category_ids, supercategories)


def usual_image_folder(folder: Path, file: Path, names: list[str]) -> Path | None:
    """The place from which the names in an annotation file lead to the images as they stand, if there is one."""
    places = (*_usual_places(folder, file), file.parent, folder)
    return next((place for place in places if any((place / name).is_file() for name in names[:PROBED_IMAGES])), None)


def _usual_places(folder: Path, file: Path) -> list[Path]:
    subset = file.stem.removeprefix("instances_")  # such as train2017
    return [folder / subset, folder / "images" / subset, folder / "images"]


def _locate_images(folder: Path, file: Path, names: list[str]) -> tuple[Path, dict[str, str]]:
    """The folder of the images, and the path from there of each name that has an image."""
    split = split_of(file.stem)
    if split is None and is_split_name(file.parent.name):
        split = split_of(file.parent.name)
    if place := usual_image_folder(folder, file, names):
        return place, find_images(place, names, file, split)

    # The names do not lead to the files as they stand. Each likely folder is searched for paths that end alike.
    usual_places = _usual_places(folder, file)
    split_folders = [place for place in subfolders(folder) if split and split_of(place.name) == split]
    beside_file = [file.parent / name for name in IMAGE_FOLDERS]
    for place in (*split_folders, *beside_file, *usual_places, folder):
        if paths := find_images(place, names, file, split):
            return place, paths
    for place in usual_places:
        if place.is_dir():
            return place, {}  # the integrity check names each image that is missing
    raise UserError(f"The images for {file} are missing. Put them in {usual_places[0 if split else -1]}.")
