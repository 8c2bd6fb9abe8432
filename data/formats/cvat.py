"""The boxes in CVAT's own export, "CVAT for images"."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from espalier.io.files import contains_words, read_xml_tree
from espalier.records import Box, Record

from ..reading.box_shapes import Corners, around_points, around_rotated, checked_corners
from ..reading.object_log import IGNORE_FLAGS, ObjectLog, is_flagged
from .tool_exports import ExportedImage, ExportFormat

MAX_XML_BYTES = 500_000_000
_NOT_OBJECTS = ("tag", "points", "polyline", "skeleton")  # elements that outline no object


def image_elements(file: Path) -> list[Element]:
    return read_xml_tree(file, MAX_XML_BYTES).findall("image")


def _is_cvat(file: Path) -> bool:
    if not contains_words(file, "<annotations", "<image "):
        return False
    return any(contains_words(file, f"<{tag} ") for tag in ("box", "polygon", "mask"))


def _read(file: Path, log: ObjectLog) -> Iterator[ExportedImage]:
    for image in image_elements(file):
        name = image.attrib["name"].replace("\\", "/")
        size = int(image.get("width") or 0), int(image.get("height") or 0)
        boxes = []
        for shape in image:
            if shape.tag in _NOT_OBJECTS:
                log.add_unused(f"<{shape.tag}>")
                continue
            with log.reading_object(file, name):
                boxes.append(_box(shape, size, log))
        yield ExportedImage(Record(name, tuple(boxes), size=size), file, image.get("subset", ""))


def _box(shape: Element, size: tuple[int, int], log: ObjectLog) -> Box:
    corners = _corners(shape, size, log)
    attributes = {attribute.get("name", "").lower(): attribute.text for attribute in shape.findall("attribute")}
    for key, value in attributes.items():
        if key not in IGNORE_FLAGS:
            log.add_unused(key, value)
    is_ignored = any(is_flagged(attributes.get(flag)) for flag in IGNORE_FLAGS)
    return Box(shape.attrib["label"].strip(), *corners, is_ignored)


def _corners(shape: Element, size: tuple[int, int], log: ObjectLog) -> Corners:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    match shape.tag:
        case "box":
            corners = checked_corners(*numbers("xtl", "ytl", "xbr", "ybr"))
            if degrees := float(shape.get("rotation") or 0):
                corners = around_rotated(corners, degrees, size)
                log.converted["rotated boxes"] += 1
        case "polygon":
            coordinates = shape.attrib["points"].replace(";", ",").split(",")
            corners = around_points(list(map(float, coordinates)))
            log.converted["polygons"] += 1
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            corners = checked_corners(left, top, left + width, top + height)
            log.converted["masks"] += 1
        case _:
            raise ValueError(f"<{shape.tag}> is not read. Export the set as COCO, which turns it into a mask")
    return corners


CVAT = ExportFormat(".xml", _is_cvat, _read)
