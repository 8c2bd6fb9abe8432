"""The boxes in Label Studio's full JSON export: a list of tasks, each with an image and its annotations."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from espalier.io.files import contains_words, read_json
from espalier.io.findings import note
from espalier.records import Box, Record

from ..reading.box_shapes import around_points, around_rotated, checked_corners
from ..reading.object_log import ObjectLog, warn
from .tool_exports import ExportedImage, ExportFormat

_NOT_OBJECTS = ("choices", "textarea", "relation", "keypointlabels", "taxonomy", "rating", "number")


def _is_label_studio(file: Path) -> bool:
    return any(contains_words(file, '"result"', '"data"', f'"{shape}labels"') for shape in ("rectangle", "polygon"))


def _read(file: Path, log: ObjectLog) -> Iterator[ExportedImage]:
    unfinished_count = 0
    disputed_count = 0
    for task in read_json(file):
        name = task["data"].get("image") or next(iter(task["data"].values()))
        annotations = [annotation for annotation in task.get("annotations", ()) if not annotation.get("was_cancelled")]
        if not annotations:
            unfinished_count += 1
            continue
        annotations = [annotation for annotation in annotations if annotation.get("ground_truth")] or annotations
        if len(annotations) > 1:
            disputed_count += 1
        yield ExportedImage(_record(file, name, annotations[-1]["result"], log), file)
    if unfinished_count:
        note(f"{file}: {unfinished_count:,} tasks were skipped or have no annotation yet, and are not used.")
    if disputed_count:
        warn(f"{file}: {disputed_count:,} tasks have several annotations and no ground truth. The last is read.")


def _record(file: Path, name: str, regions: list[dict[str, Any]], log: ObjectLog) -> Record:
    boxes = []
    size = (0, 0)
    for region in regions:
        if region["type"] in _NOT_OBJECTS:
            log.add_unused(region["type"])
            continue
        with log.reading_object(file, name):
            size = int(region["original_width"]), int(region["original_height"])
            boxes += _boxes(region, size, log)
    return Record(name, tuple(boxes), size=size)


def _boxes(region: dict[str, Any], size: tuple[int, int], log: ObjectLog) -> list[Box]:
    """One for each label of a region. Coordinates are percentages, and a rectangle turns about its top left corner."""
    kind = region["type"]
    shape = region["value"]
    x_scale, y_scale = size[0] / 100, size[1] / 100
    log.add_unused("image_rotation", region.get("image_rotation"))
    if kind == "rectanglelabels":
        x = float(shape["x"]) * x_scale
        y = float(shape["y"]) * y_scale
        corners = checked_corners(x, y, x + float(shape["width"]) * x_scale, y + float(shape["height"]) * y_scale)
        if degrees := float(shape.get("rotation") or 0):
            corners = around_rotated(corners, degrees, size, pivot=(x, y))
            log.converted["rotated boxes"] += 1
    elif kind == "polygonlabels":
        coordinates = []
        for x, y in shape["points"]:
            coordinates += [x * x_scale, y * y_scale]
        corners = around_points(coordinates)
        log.converted["polygons"] += 1
    else:
        raise ValueError(f"a region of the type {kind} is not read. Export the set as COCO")
    labels = shape[kind]
    if not labels:
        raise ValueError("it has no label")
    return [Box(str(label).strip(), *corners) for label in labels]


LABEL_STUDIO = ExportFormat(".json", _is_label_studio, _read)
