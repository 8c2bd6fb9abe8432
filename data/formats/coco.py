"""COCO's JSON format."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pycocotools import mask

from espalier.errors import UserError
from espalier.io.files import read_json
from espalier.records import Box, Record, Records

from ..reading.box_shapes import Corners, around_points, around_rotated
from ..reading.object_log import IGNORE_FLAGS, ObjectLog, cause_of, is_flagged

type Entry = dict[str, Any]  # an image, an annotation or a category

_OBJECT_KEYS = {"id", "image_id", "category_id", "bbox", "bbox_mode", "area", "segmentation", "attributes", "rotation"}
_OBJECT_KEYS.update(IGNORE_FLAGS)
_IMAGE_KEYS = {"id", "file_name", "width", "height", "license", "coco_url", "flickr_url", "date_captured", "extra"}
_CORNERS_MODE, _SIZES_MODE = 0, 1  # of detectron2's `bbox_mode`
_COMPRESSED_RUNS = re.compile("[0-o]*[0-O]")  # pycocotools reads past the end of any other text


class CocoSet(NamedTuple):
    records: Records
    image_ids: dict[str, str]  # by file
    category_ids: dict[str, str]  # by name
    supercategories: dict[str, str]  # by name


def read_coco(file: Path, image_folder: Path) -> CocoSet:
    """The records of an instances file, and the ids by which result files refer to its images and classes."""
    content = read_json(file, object_hook=_without_mask)
    if not isinstance(content, dict):
        raise UserError(f"{file} is not a COCO instances file, which has images, annotations and categories.")
    log = ObjectLog(file)
    try:
        coco_set = CocoSet(
            records=Records.pack(image_folder, _records(content, log)),
            image_ids={_file(image): id_text(image["id"]) for image in content["images"]},
            category_ids={_name(category): id_text(category["id"]) for category in content["categories"]},
            supercategories=_supercategories(content["categories"]),
        )
    except KeyError as error:
        raise UserError(f"{file} is not a COCO instances file: an entry has no {error}.") from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise UserError(f"{file} is not a valid COCO instances file: {error}.") from error
    log.report()
    return coco_set


def read_ids(file: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The id of each image and of each class, as a number or as text, just as the file has it. It may lack boxes."""
    content = read_json(file, object_hook=_without_mask)
    try:
        image_ids = {_file(image): image["id"] for image in content["images"]}
        category_ids = {_name(category): category["id"] for category in content["categories"]}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{file} is not a COCO file with images and categories.") from error
    return image_ids, category_ids


def id_text(value: object) -> str:
    """The form in which ids are compared. Results that were saved from an array have 18.0 for 18."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _without_mask(entry: Entry) -> Entry:
    """Masks are most of a file. Dropped while parsing, those that are not needed never fill memory."""
    if "segmentation" in entry and _has_bbox(entry) and not _rotation(entry):
        del entry["segmentation"]
    return entry


def _has_bbox(annotation: Entry) -> bool:
    return bool(annotation.get("bbox")) and annotation["bbox"] != [0, 0, 0, 0]


def _attributes(annotation: Entry) -> Entry:
    """CVAT keeps an object's rotation and flags here."""
    attributes = annotation.get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def _rotation(annotation: Entry) -> Any:
    return annotation.get("rotation") or _attributes(annotation).get("rotation")


def _records(content: Entry, log: ObjectLog) -> Iterator[Record]:
    """Ids may be numbers or strings, and may differ between the splits."""
    class_names = {category_id: _name(category) for category_id, category in _by_id(content, "categories").items()}
    images = _by_id(content, "images")
    sizes = {image_id: _size(image) for image_id, image in images.items()}
    boxes: dict[str, list[Box]] = {image_id: [] for image_id in images}
    for number, annotation in enumerate(content["annotations"], start=1):
        log.object_count += 1
        try:
            image_id = id_text(annotation["image_id"])
            category_id = id_text(annotation["category_id"])
            if image_id not in images:
                raise ValueError(f"it refers to image {image_id}, which is not listed")
            if category_id not in class_names:
                raise ValueError(f"it refers to category {category_id}, which is not listed")
            boxes[image_id].append(_box(annotation, class_names[category_id], sizes[image_id], log))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            log.odd_objects.add(f"{log.source}, annotation {number}: {cause_of(error)}.")

    # In the numeric order of the ids, because that is how pycocotools orders detections of equal score.
    for image_id in sorted(images, key=lambda text: (len(text), text)):
        image = images[image_id]
        for key in image.keys() - _IMAGE_KEYS:
            log.add_unused(f"images.{key}", image[key])
        yield Record(_file(image), tuple(boxes[image_id]), size=sizes[image_id])


def _box(annotation: Entry, label: str, size: tuple[int, int], log: ObjectLog) -> Box:
    if not annotation.keys() <= _OBJECT_KEYS or "attributes" in annotation:
        annotation = _attributes(annotation) | annotation
        for key in annotation.keys() - _OBJECT_KEYS:
            log.add_unused(key, annotation[key])
    if outline := annotation.get("segmentation"):
        corners = _around_mask(outline)
        log.converted["polygons and masks"] += 1
    else:
        corners = _bbox(annotation)
        if degrees := float(annotation.get("rotation") or 0):
            corners = around_rotated(corners, degrees, size)
            log.converted["rotated boxes"] += 1
    is_ignored = any(is_flagged(annotation[flag]) for flag in IGNORE_FLAGS if annotation.get(flag))
    return Box(label, *corners, is_ignored, float(annotation.get("area") or 0))


def _bbox(annotation: Entry) -> Corners:
    if not annotation.get("bbox"):
        raise ValueError("it has neither a bbox nor a segmentation")
    bbox = list(map(float, annotation["bbox"]))
    if len(bbox) == 5:
        raise ValueError(f"the bbox {bbox} has a fifth number, perhaps a rotation, whose meaning COCO does not define")
    if len(bbox) != 4 or not math.isfinite(sum(bbox)) or min(bbox[2:]) < 0:
        raise ValueError(f"the bbox {bbox} is not x, y, width, height")
    mode = annotation.get("bbox_mode", _SIZES_MODE)
    if mode == _CORNERS_MODE:
        return around_points(bbox)
    if mode != _SIZES_MODE:
        raise ValueError(f"its bbox_mode is {mode}, and only 0 (corners) and 1 (x, y, width, height) are read")
    x, y, width, height = bbox
    return x, y, x + width, y + height


def _around_mask(outline: Any) -> Corners:
    """Of polygons, or of the run lengths of a mask."""
    if not isinstance(outline, dict):
        polygons = outline if isinstance(outline[0], list) else [outline]
        return around_points([float(value) for polygon in polygons for value in polygon])
    height, width = map(int, outline["size"])
    runs = outline["counts"]
    if not (min(height, width) > 0 and height * width < 2**31):
        raise ValueError(f"its mask has the size {outline['size']}")
    if isinstance(runs, list):
        outline = mask.frPyObjects(outline, height, width)
    elif not _COMPRESSED_RUNS.fullmatch(runs):
        raise ValueError("the counts of its mask are not run lengths")
    x, y, box_width, box_height = mask.toBbox(outline).tolist()
    return x, y, x + box_width, y + box_height


def _supercategories(categories: list[Entry]) -> dict[str, str]:
    parents = {_name(category): str(category.get("supercategory") or "").strip() for category in categories}
    # Roboflow puts a placeholder above all classes. If it has the name of one of them, that class is no parent.
    names = [_name(category) for category in categories]
    placeholders = {_name(category) for category in categories if category.get("supercategory") == "none"}
    ambiguous = {name for name in placeholders if names.count(name) > 1}
    return {name: "" if parent in ambiguous else parent for name, parent in parents.items()}


def _size(image: Entry) -> tuple[int, int]:
    width = image.get("width") or 0
    height = image.get("height") or 0
    try:
        return int(float(width)), int(float(height))
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"the size of image {image['id']}, {width} x {height}, is not a number of pixels") from error


def _file(image: Entry) -> str:
    return str(image.get("file_name") or image["id"]).strip().replace("\\", "/")


def _name(category: Entry) -> str:
    name = "" if category["name"] is None else str(category["name"]).strip()
    if not name:
        raise ValueError(f"category {category['id']} has no name")
    return name


def _by_id(content: Entry, key: str) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for entry in content[key]:
        if entries.setdefault(id_text(entry["id"]), entry) != entry:
            raise ValueError(f"two {key} have the id {entry['id']}")
    return entries
