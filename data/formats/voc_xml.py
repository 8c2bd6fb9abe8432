"""PASCAL VOC's annotation of one image."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from espalier.errors import UserError
from espalier.io.files import read_xml_tree
from espalier.records import Box, Record

from ..reading.box_shapes import Corners, around_centre, around_points, around_rotated
from ..reading.object_log import IGNORE_FLAGS, ObjectLog, is_flagged

MAX_XML_BYTES = 5_000_000  # VOC's largest file has 14,000
_FILE_ELEMENTS = {"object", "size", "folder", "filename", "path", "source", "owner", "segmented"}
_READ_ELEMENTS = {"name", "bndbox", "robndbox", "polygon", "rotation", "attributes", "type", *IGNORE_FLAGS}
_DESCRIPTIVE = {"pose", "truncated", "occluded", "part", "actions", "point"}  # the devkit's scoring passes them over


def read_xml(path: Path, image: str, log: ObjectLog | None = None) -> Record:
    """The record of `image`. Without the `log` of a whole set, an object that cannot be read is an error."""
    if log is None:
        log = ObjectLog(path)
        record = read_xml(path, image, log)
        log.report()
        return record

    root = parse(path)
    try:
        width, height = (round(_number(root, f"size/{side}", default="0")) for side in ("width", "height"))
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from error
    boxes: list[Box] = []
    for number, element in enumerate(root.iter("object"), start=1):
        log.object_count += 1
        try:
            boxes += _boxes(element, (width, height), log)
        except ValueError as error:
            log.odd_objects.add(f"{path}, object {number}: {error}.")
    for child in root:
        if child.tag in _FILE_ELEMENTS or child.find(".//object") is not None:
            continue
        if child.tag != "bndbox" and child.find(".//bndbox") is None:
            log.add_unused(child.tag, "".join(child.itertext()))
        else:
            log.object_count += 1
            log.odd_objects.add(f"{path}: it has a box in <{child.tag}>, where VOC has <object>.")
    return Record(image, tuple(boxes), size=(width, height))


def parse(path: Path) -> Element:
    root = read_xml_tree(path, MAX_XML_BYTES)
    if root.tag != "annotation":
        raise UserError(f"{path} is not a VOC annotation: it starts with <{root.tag}>, not <annotation>.")
    return root


def text_of(element: Element, tag: str) -> str:
    """The text of a child, or "" if there is none."""
    return element.findtext(tag, "").strip()


def _boxes(element: Element, size: tuple[int, int], log: ObjectLog) -> list[Box]:
    """Only direct children are read, so a <part>'s name and box are never taken for the object's."""
    label = text_of(element, "name")
    if not label:
        raise ValueError("it has no <name>")
    values = {child.tag.lower(): "".join(child.itertext()).strip() for child in element}
    for attribute in element.findall("attributes/attribute"):  # CVAT's
        values[text_of(attribute, "name").lower()] = text_of(attribute, "value")
    for key in values.keys() - _READ_ELEMENTS - _DESCRIPTIVE:
        log.add_unused(key, values[key])

    shapes = [_corners(box) for box in element.findall("bndbox")]
    if not shapes:
        shapes = [_around_shape(element, size, log)]
    elif degrees := float(values.get("rotation") or 0):
        shapes = [around_rotated(corners, degrees, size) for corners in shapes]
        log.converted["rotated boxes"] += len(shapes)
    is_ignored = any(is_flagged(values.get(flag)) for flag in IGNORE_FLAGS)
    return [Box(label, *corners, is_ignored) for corners in shapes]


def _corners(box: Element) -> Corners:
    """VOC's coordinates count from 1 and include both ends."""
    x1, y1, x2, y2 = (_number(box, tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
    if x2 < x1 or y2 < y1:
        raise ValueError(
            f"the box {x1:g}, {y1:g}, {x2:g}, {y2:g} ends before it starts. "
            "Its corners are swapped, or xmax and ymax hold a width and a height"
        )
    return x1 - 1, y1 - 1, x2, y2


def _around_shape(element: Element, size: tuple[int, int], log: ObjectLog) -> Corners:
    """For an object without a <bndbox>."""
    if (rotated := element.find("robndbox")) is not None:  # roLabelImg's
        x, y, width, height, radians = (_number(rotated, tag) for tag in ("cx", "cy", "w", "h", "angle"))
        log.converted["rotated boxes"] += 1
        return around_rotated(around_centre(x, y, width, height), math.degrees(radians), size)
    if (polygon := element.find("polygon")) is not None:
        xs = [_number(child, ".") for child in polygon.iter() if re.fullmatch(r"x\d*", child.tag)]
        ys = [_number(child, ".") for child in polygon.iter() if re.fullmatch(r"y\d*", child.tag)]
        if len(xs) != len(ys):
            raise ValueError(f"its <polygon> has {len(xs)} values of x, but {len(ys)} of y")
        log.converted["polygons"] += 1
        return around_points([value for point in zip(xs, ys, strict=True) for value in point])
    raise ValueError("it has no <bndbox>")


def _number(element: Element, tag: str, default: str = "") -> float:
    text = text_of(element, tag) or default
    if not text:
        raise ValueError(f"its <{element.tag}> has no <{tag}>")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) < 2**31:
        raise ValueError(f"<{tag}> holds '{text}', which is not a number of pixels")
    return value
