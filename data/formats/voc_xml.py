"""PASCAL VOC's annotation of one image."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from espalier.errors import UserError
from espalier.io.files import read_xml_tree
from espalier.records import Box, Record

from ..reading.box_checks import BoxAccount, is_flagged
from ..reading.box_shapes import Corners, around_points, around_turned

MAX_XML_BYTES = 5_000_000  # VOC's largest file has 14,000
_FILE_ELEMENTS = {"object", "size", "folder", "filename", "path", "source", "owner", "segmented"}
_IGNORE_FLAGS = ("difficult", "ignore", "iscrowd")
_READ = {"name", "bndbox", "robndbox", "polygon", "rotation", "attributes", "type", *_IGNORE_FLAGS}
_DESCRIPTIVE = {"pose", "truncated", "occluded", "part", "actions", "point"}  # the devkit's scoring passes them over


def read_xml(path: Path, image: str, account: BoxAccount | None = None) -> Record:
    """Without an `account` of a whole set, an object that cannot be read is an error."""
    root = parse(path)
    try:
        width, height = (round(_number(root, f"size/{side}", default="0")) for side in ("width", "height"))
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from error
    own_account = account or BoxAccount(path)
    boxes: list[Box] = []
    for number, element in enumerate(root.iter("object"), start=1):
        own_account.objects += 1
        try:
            boxes += _boxes(element, (width, height), own_account)
        except ValueError as error:
            own_account.odd.add(f"{path}, object {number}: {error}.")
    for child in root:
        if child.tag in _FILE_ELEMENTS or child.find(".//object") is not None:
            continue
        if next(child.iter("bndbox"), None) is None:
            own_account.pass_over(child.tag, "".join(child.itertext()))
        else:
            own_account.objects += 1
            own_account.odd.add(f"{path}: it has a box in <{child.tag}>, where VOC has <object>.")
    if account is None:
        own_account.settle()
    return Record(image, tuple(boxes), size=(width, height))


def parse(path: Path) -> Element:
    root = read_xml_tree(path, MAX_XML_BYTES)
    if root.tag != "annotation":
        raise UserError(f"{path} is not a VOC annotation: it starts with <{root.tag}>, not <annotation>.")
    return root


def _boxes(element: Element, size: tuple[int, int], account: BoxAccount) -> list[Box]:
    """Only direct children are read, so a <part>'s name and box are never taken for the object's."""
    if not (label := (element.findtext("name") or "").strip()):
        raise ValueError("it has no <name>")
    values = {child.tag.lower(): "".join(child.itertext()).strip() for child in element}
    for attribute in element.findall("attributes/attribute"):  # CVAT's
        values[(attribute.findtext("name") or "").strip().lower()] = (attribute.findtext("value") or "").strip()
    for key in values.keys() - _READ - _DESCRIPTIVE:
        account.pass_over(key, values[key])

    shapes = [_corners(box) for box in element.findall("bndbox")]
    if not shapes:
        shapes = [_around_shape(element, size, account)]
    elif degrees := float(values.get("rotation") or 0):
        shapes = [around_turned(corners, degrees, size) for corners in shapes]
        account.reshaped["rotated boxes"] += len(shapes)
    is_ignored = any(is_flagged(values.get(flag)) for flag in _IGNORE_FLAGS)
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


def _around_shape(element: Element, size: tuple[int, int], account: BoxAccount) -> Corners:
    if (turned := element.find("robndbox")) is not None:  # roLabelImg's, with the angle in radians
        x, y, width, height, angle = (_number(turned, tag) for tag in ("cx", "cy", "w", "h", "angle"))
        upright = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        account.reshaped["rotated boxes"] += 1
        return around_turned(upright, math.degrees(angle), size)
    if (polygon := element.find("polygon")) is not None:
        coordinates = [child for child in polygon.iter() if re.fullmatch(r"[xy]\d*", child.tag)]
        coordinates.sort(key=lambda child: child.tag[0])
        xs, ys = coordinates[: len(coordinates) // 2], coordinates[len(coordinates) // 2 :]
        account.reshaped["polygons"] += 1
        return around_points([_number(child, ".") for point in zip(xs, ys, strict=True) for child in point])
    raise ValueError("it has no <bndbox>")


def _number(element: Element, tag: str, default: str = "") -> float:
    if not (text := (element.findtext(tag) or "").strip() or default):
        raise ValueError(f"its <{element.tag}> has no <{tag}>")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) < 2**31:
        raise ValueError(f"<{tag}> holds '{text}', which is not a number of pixels")
    return value
