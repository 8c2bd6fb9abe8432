"""The labelling tools' own formats: CVAT's XML, Label Studio's JSON, and Create ML's JSON, which labelImg writes."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from espalier.errors import UserError
from espalier.io.files import mentions, read_json, read_xml_tree
from espalier.io.findings import note
from espalier.records import Box, Record, Records

from ..reading.box_checks import BoxAccount, is_flagged, warn
from ..reading.box_shapes import Corners, around_points, around_turned
from ..reading.box_splits import Parts, arrange, divide
from ..reading.locate import annotation_candidates, find_images
from ..reading.split_names import SPLITS, split_of, split_of_folder

MAX_XML_BYTES = 500_000_000


class Labelled(NamedTuple):
    record: Record  # with the image's name as the tool wrote it
    subset: str = ""


class Format(NamedTuple):
    suffix: str
    is_written_in: Callable[[Path], bool]
    read: Callable[[Path, BoxAccount], Iterator[Labelled]]

    def files_in(self, place: Path) -> list[Path]:
        candidates = [place] if place.is_file() else annotation_candidates(place, self.suffix)
        return [file for file in candidates if file.suffix.lower() == self.suffix and self.is_written_in(file)]


def read_export(place: Path, form: Format) -> Parts:
    """`place` is one file, or a folder with any number of them."""
    folder = place.parent if place.is_file() else place
    account = BoxAccount(place)
    by_folder: dict[Path, list[tuple[Path, Labelled]]] = {}
    for file in form.files_in(place):
        try:
            by_folder.setdefault(file.parent, []).extend((file, one) for one in form.read(file, account))
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise UserError(f"{file} is not laid out as its format should be: {_cause(error)}.") from error
    account.settle()

    labelled: dict[str, tuple[Path, Labelled]] = {}
    for parent, own in by_folder.items():
        names = [f"{one.subset}/{one.record.file}" if one.subset else one.record.file for _, one in own]
        found = find_images(folder, names, parent / own[0][0].name, split_of_folder(os.path.relpath(parent, folder)))
        for name, (file, one) in zip(names, own, strict=True):
            image = found.get(name, one.record.file)
            if image in labelled:
                raise UserError(f"{image} is labelled in {labelled[image][0]} and again in {file}. Keep one of them.")
            labelled[image] = file, one

    images = sorted(labelled)
    records = Records.pack(folder, (labelled[image][1].record._replace(file=image) for image in images))
    splits = [split_of(labelled[image][1].subset) or "train" for image in images]
    if set(splits) <= {"train"}:
        return divide(folder, records)
    rows = ([row for row, split in enumerate(splits) if split == wanted] for wanted in SPLITS)
    return arrange(place, *map(records.take, rows))


@contextmanager
def _object(file: Path, image: str, account: BoxAccount) -> Iterator[None]:
    """Around the reading of one object, which is left out if it is odd."""
    account.objects += 1
    try:
        yield
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        account.odd.add(f"{file}, an object of {image}: {_cause(error)}.")


def _cause(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def _corners(x1: float, y1: float, x2: float, y2: float) -> Corners:
    if not (0 <= x2 - x1 < math.inf and 0 <= y2 - y1 < math.inf):
        raise ValueError("its box ends before it starts")
    return x1, y1, x2, y2


def _read_cvat(file: Path, account: BoxAccount) -> Iterator[Labelled]:
    for image in read_xml_tree(file, MAX_XML_BYTES).findall("image"):
        name = image.attrib["name"].replace("\\", "/")
        size = int(image.get("width") or 0), int(image.get("height") or 0)
        boxes = []
        for shape in image:
            if shape.tag in ("tag", "points", "polyline", "skeleton"):  # they outline no object
                account.pass_over(f"<{shape.tag}>", True)
                continue
            with _object(file, name, account):
                boxes.append(_cvat_box(shape, size, account))
        yield Labelled(Record(name, tuple(boxes), size=size), image.get("subset", ""))


def _cvat_box(shape: Element, size: tuple[int, int], account: BoxAccount) -> Box:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    if shape.tag == "box":
        corners = _corners(*numbers("xtl", "ytl", "xbr", "ybr"))
        if degrees := float(shape.get("rotation") or 0):
            corners = around_turned(corners, degrees, size)
            account.reshaped["rotated boxes"] += 1
    elif shape.tag == "polygon":
        corners = around_points([float(value) for value in shape.attrib["points"].replace(";", ",").split(",")])
        account.reshaped["polygons"] += 1
    elif shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        corners = _corners(left, top, left + width, top + height)
        account.reshaped["masks"] += 1
    else:
        raise ValueError(f"<{shape.tag}> is not read. Export the set as COCO, which turns it into a mask")
    attributes = {one.get("name", "").lower(): one.text for one in shape.findall("attribute")}
    flags = [attributes.pop(flag, None) for flag in ("difficult", "ignore", "iscrowd")]
    for key, value in attributes.items():
        account.pass_over(key, value)
    return Box(shape.attrib["label"].strip(), *corners, any(map(is_flagged, flags)))


def _read_label_studio(file: Path, account: BoxAccount) -> Iterator[Labelled]:
    unfinished, disputed = 0, 0
    for task in read_json(file):
        name = task["data"].get("image") or next(iter(task["data"].values()))
        annotations = [one for one in task.get("annotations", ()) if not one.get("was_cancelled")]
        if not annotations:
            unfinished += 1
            continue
        chosen = [one for one in annotations if one.get("ground_truth")] or annotations
        disputed += len(chosen) > 1
        boxes, size = [], (0, 0)
        for region in chosen[-1]["result"]:
            if region["type"] in ("choices", "textarea", "relation", "keypointlabels", "taxonomy", "rating", "number"):
                account.pass_over(region["type"], True)
                continue
            with _object(file, name, account):
                size = int(region["original_width"]), int(region["original_height"])
                boxes += _label_studio_boxes(region, size, account)
        yield Labelled(Record(name, tuple(boxes), size=size))
    if unfinished:
        note(f"{file}: {unfinished:,} tasks were skipped or have no annotation yet, and are not used.")
    if disputed:
        warn(f"{file}: {disputed:,} tasks have several annotations and no ground truth. The last is read.")


def _label_studio_boxes(region: dict[str, Any], size: tuple[int, int], account: BoxAccount) -> list[Box]:
    """Coordinates are percentages, and a rectangle turns about its top left corner."""
    kind, value = region["type"], region["value"]
    across, down = size[0] / 100, size[1] / 100
    account.pass_over("image_rotation", region.get("image_rotation"))
    if kind == "rectanglelabels":
        x, width = float(value["x"]) * across, float(value["width"]) * across
        y, height = float(value["y"]) * down, float(value["height"]) * down
        corners = _corners(x, y, x + width, y + height)
        if degrees := float(value.get("rotation") or 0):
            corners = around_turned(corners, degrees, size, pivot=(x, y))
            account.reshaped["rotated boxes"] += 1
    elif kind == "polygonlabels":
        corners = around_points([number for x, y in value["points"] for number in (x * across, y * down)])
        account.reshaped["polygons"] += 1
    else:
        raise ValueError(f"a region of the type {kind} is not read. Export the set as COCO")
    if not value[kind]:
        raise ValueError("it has no label")
    return [Box(str(label).strip(), *corners) for label in value[kind]]


def _read_create_ml(file: Path, account: BoxAccount) -> Iterator[Labelled]:
    """A box is its centre and its size, in pixels."""
    for image in read_json(file):
        name = image.get("imagefilename") or image["image"]
        boxes = []
        for one in image["annotation"] if "annotation" in image else image["annotations"]:
            with _object(file, name, account):
                x, y, width, height = (float(one["coordinates"][key]) for key in ("x", "y", "width", "height"))
                corners = _corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
                boxes.append(Box(str(one["label"]).strip(), *corners))
                for key in one.keys() - {"label", "coordinates"}:
                    account.pass_over(key, one[key])
        yield Labelled(Record(name, tuple(boxes)))


def _is_cvat(file: Path) -> bool:
    return mentions(file, "<annotations", "<image ") and any(
        mentions(file, f"<{tag} ") for tag in ("box", "polygon", "mask")
    )


def _is_label_studio(file: Path) -> bool:
    return any(mentions(file, '"result"', '"data"', f'"{kind}labels"') for kind in ("rectangle", "polygon"))


def _is_create_ml(file: Path) -> bool:
    """labelImg writes a file for each image, so one of them may have no box."""
    return mentions(file, '"image', '"annotation') and any(
        mentions(file, key) for key in ('"coordinates"', '"verified"')
    )


CVAT = Format(".xml", _is_cvat, _read_cvat)
LABEL_STUDIO = Format(".json", _is_label_studio, _read_label_studio)
CREATE_ML = Format(".json", _is_create_ml, _read_create_ml)
