"""COCO's JSON format, in the layouts of 2014 and 2017, and in those of labelling tools."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from espalier.cache import file_stamp
from espalier.errors import UserError, skippable
from espalier.files import read_json
from espalier.indexing import indexed
from espalier.records import Box, Record, Records

YEARS = (2017, 2014)
PROBED_PICTURES = 20
LAYOUT = "annotations/instances_train2017.json or the like"


class CocoSet(NamedTuple):
    records: Records
    picture_ids: dict[str, str]  # by file
    category_ids: dict[str, str]  # by name
    supercategories: dict[str, str]


def annotation_files(folder: Path) -> list[Path]:
    """Those of `train` and `val` that exist, of the newest year that has any."""
    by_year = ([_annotations(folder, f"{split}{year}") for split in ("train", "val")] for year in YEARS)
    return next(filter(None, ([file for file in files if file.is_file()] for files in by_year)), [])


def split_files(folder: Path) -> dict[str, Path]:
    """The annotation files of `train`, `val` and `test`, as far as there are any. A lone file is `train`."""
    if official := annotation_files(folder):
        return {"train" if "train" in file.name else "val": file for file in official}
    words = {"train": "train", "val": "val", "valid": "val", "test": "test"}
    layouts = ("annotations/instances_{}.json", "annotations/{}.json", "{}/_annotations.coco.json")
    named = {folder / layout.format(word): split for word, split in words.items() for layout in layouts}
    lone = (
        "annotations/instances_default.json",
        "annotations/instances.json",
        "annotations.json",
        "_annotations.coco.json",
    )
    candidates = dict.fromkeys((folder / name for name in lone), "train") | named
    return {split: file for file, split in candidates.items() if file.is_file()}


def read_split(folder: Path, file: Path) -> CocoSet:
    """With the folder of its pictures: the usual place where the first few of them are."""

    def read() -> tuple[Records, Any]:
        whole = read_coco(file, folder)
        return whole.records, whole[1:]

    records, ids = indexed(folder, [str(file), file_stamp(file)], read)
    found, split = CocoSet(records, *ids), file.stem.removeprefix("instances_")
    places = (folder / split, folder / "images" / split, folder / "images", file.parent, folder)
    names = [record.file for record in itertools.islice(found.records, PROBED_PICTURES)]
    pictures = next((place for place in places if any((place / name).is_file() for name in names)), None)
    if (pictures := pictures or next(filter(Path.is_dir, places[:3]), None)) is None:
        raise UserError(f"The pictures for {file} are missing. Put them in {folder / split}.")
    return found._replace(records=replace(found.records, root=pictures))


def read_coco(file: Path, pictures: Path) -> CocoSet:
    """Result files refer to pictures and classes by id."""
    content = read_json(file, object_hook=_without_mask)
    try:
        return CocoSet(
            Records.pack(pictures, _records(file, content)),
            {_file(image): id_text(image["id"]) for image in content["images"]},
            {_name(category): id_text(category["id"]) for category in content["categories"]},
            {_name(category): str(category.get("supercategory") or "").strip() for category in content["categories"]},
        )
    except KeyError as error:
        raise UserError(f"{file} is not a COCO instances file: an entry has no {error}.") from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UserError(f"{file} is not a valid COCO instances file: {error}.") from error


def read_ids(file: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of each picture and each class, as numbers or as text, just as the file has them. It need have no boxes."""
    content = read_json(file, object_hook=_without_mask)
    try:
        return {_file(one): one["id"] for one in content["images"]}, {
            _name(one): one["id"] for one in content["categories"]
        }
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{file} is not a COCO file with images and categories.") from error


def id_text(value: Any) -> str:
    """Results that were saved from an array have 18.0 for 18."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _annotations(folder: Path, split: str) -> Path:
    return folder / "annotations" / f"instances_{split}.json"


def _without_mask(entry: dict[str, Any]) -> dict[str, Any]:
    entry.pop("segmentation", None)  # most of the file; dropped while parsing, it never fills memory
    return entry


def _records(file: Path, content: dict[str, Any]) -> Iterator[Record]:
    """Ids may be numbers or strings, and may differ between the splits."""
    names = {category: _name(entry) for category, entry in _by_id(content, "categories").items()}
    images = _by_id(content, "images")
    boxes: dict[str, list[Box]] = {image: [] for image in images}
    for annotation in content["annotations"]:
        try:
            image = id_text(annotation["image_id"])
            box = _box(annotation, image in images, names)
            boxes[image].append(box)
        except ValueError as error:
            with skippable():
                raise UserError(f"{file} is not a valid COCO instances file: {error}.") from error
    # By id, because that is how pycocotools orders detections of equal score.
    for image, entry in sorted(images.items(), key=lambda item: (len(item[0]), item[0])):
        size = int(entry.get("width") or 0), int(entry.get("height") or 0)
        yield Record(_file(entry), tuple(boxes[image]), size=size)


def _box(annotation: dict[str, Any], has_picture: bool, names: dict[str, str]) -> Box:
    category = id_text(annotation["category_id"])
    if not has_picture or category not in names:
        unlisted = f"category {category}" if has_picture else f"image {id_text(annotation['image_id'])}"
        raise ValueError(f"annotation {annotation.get('id')} refers to {unlisted}, which is not listed")
    bbox = [float(value) for value in annotation["bbox"]]
    if len(bbox) != 4 or not math.isfinite(sum(bbox)) or min(bbox[2:]) < 0:
        raise ValueError(f"the bbox {bbox} of annotation {annotation.get('id')} is not x, y, width, height")
    x, y, width, height = bbox
    is_crowd, area = bool(int(annotation.get("iscrowd") or 0)), float(annotation.get("area") or 0)
    return Box(names[category], x, y, x + width, y + height, is_crowd, area)


def _file(image: dict[str, Any]) -> str:
    return image.get("file_name", str(image["id"])).replace("\\", "/")


def _name(category: dict[str, Any]) -> str:
    name = "" if category["name"] is None else str(category["name"]).strip()
    if not name:
        raise ValueError(f"category {category['id']} has no name")
    return name


def _by_id(content: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    for entry in content[key]:
        if entries.setdefault(id_text(entry["id"]), entry) != entry:
            raise ValueError(f"two {key} have the id {entry['id']}")
    return entries
