"""Create ML's JSON, which labelImg and Roboflow write. A box is its centre and its size, in pixels."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from espalier.io.files import contains_words, read_json
from espalier.records import Box, Record

from ..reading.box_shapes import around_centre, checked_corners
from ..reading.object_log import ObjectLog
from .tool_exports import ExportedImage, ExportFormat


def _is_create_ml(file: Path) -> bool:
    if not contains_words(file, '"image', '"annotation'):
        return False
    # labelImg writes a file for each image, so one of them may have no coordinates.
    return contains_words(file, '"coordinates"') or contains_words(file, '"verified"')


def _read(file: Path, log: ObjectLog) -> Iterator[ExportedImage]:
    for image in read_json(file):
        name = image.get("imagefilename") or image["image"]
        annotations = image["annotation"] if "annotation" in image else image["annotations"]
        boxes = []
        for annotation in annotations:
            with log.reading_object(file, name):
                boxes.append(_box(annotation, log))
        yield ExportedImage(Record(name, tuple(boxes)), file)


def _box(annotation: dict[str, Any], log: ObjectLog) -> Box:
    x, y, width, height = (float(annotation["coordinates"][key]) for key in ("x", "y", "width", "height"))
    corners = checked_corners(*around_centre(x, y, width, height))
    label = str(annotation["label"]).strip()
    for key in annotation.keys() - {"label", "coordinates"}:
        log.add_unused(key, annotation[key])
    return Box(label, *corners)


CREATE_ML = ExportFormat(".json", _is_create_ml, _read)
