"""A line of YOLO's text labels: `class centre_x centre_y width height`, in fractions of the image."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from espalier.errors import UserError
from espalier.io.files import read_head, read_lines
from espalier.io.findings import skippable
from espalier.records import Box

from ..reading.box_checks import MIN_BOXES_FOR_A_PATTERN
from ..reading.box_shapes import Corners, around_centre, around_points
from ..reading.object_log import ObjectLog, warn

SLACK = 0.5  # how far outside the image a fraction may lie before it is taken for pixels
LABEL_LINE = re.compile(rb"\A(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t,;]+-?[\d.][\d.eE+-]*){4}")


def holds_labels(file: Path) -> bool:
    """Unlike a README, a list of images or an empty file."""
    return file.suffix.lower() == ".txt" and bool(LABEL_LINE.match(read_head(file)))


class LabelReader:
    """Reads the label files of one set, and keeps what only all of them together can show.

    Args:
        source: The set, for messages.
        keypoint_values: How many numbers follow the box on a line of a pose set.
    """

    def __init__(self, source: Path, keypoint_values: int = 0) -> None:
        self.log = ObjectLog(source)
        self.keypoint_values = keypoint_values
        self.has_class_zero = False
        self.has_class_past_the_last = False
        self.polygons_like_poses = 0

    def boxes(self, file: Path, names: Mapping[int, str], size: tuple[int, int]) -> list[Box]:
        """In pixels of an image that has this width and height."""
        width, height = size
        boxes = []
        for number, line in read_lines(file):
            self.log.object_count += 1
            try:
                index, *values = _numbers(line)
                x1, y1, x2, y2 = self._corners(values)
                boxes.append(Box(self._class_name(index, names), x1 * width, y1 * height, x2 * width, y2 * height))
            except ValueError as error:
                self.log.odd_objects.add(f"{file}, line {number}: {error}.")
        return boxes

    def report(self) -> None:
        source = self.log.source
        self.log.report()
        with skippable():
            if self.has_class_past_the_last and not self.has_class_zero:
                raise UserError(f"The labels of {source} seem to count their classes from 1. YOLO counts from 0.")
        polygon_count = self.log.converted["polygons"]
        if polygon_count >= MIN_BOXES_FOR_A_PATTERN and self.polygons_like_poses == polygon_count:
            warn(
                f"The polygons of {source} look like a box and its keypoints. If they are, set kpt_shape in data.yaml."
            )

    def _class_name(self, index: float, names: Mapping[int, str]) -> str:
        if index == 0:
            self.has_class_zero = True
        if index in names:
            return names[int(index)]
        if index == len(names) and len(names) > 1:
            self.has_class_past_the_last = True
        raise ValueError(f"class {index:g} has no name. There are {len(names)}, counted from 0")

    def _corners(self, values: list[float]) -> Corners:
        """`values` follow the class: a box, a box with its keypoints or its confidence, or a polygon."""
        extra = len(values) - 4
        if self.keypoint_values:
            if extra not in (0, self.keypoint_values):
                raise ValueError(
                    f"kpt_shape asks for {self.keypoint_values} numbers after the box, but there are {extra}"
                )
        elif extra == 1:
            if not 0 <= values[4] <= 1:
                raise ValueError(f"the sixth number, {values[4]:g}, may be an angle or a track id. Remove that column")
            self.log.add_unused("confidence")
        elif extra > 1:
            return self._around_polygon(values)

        x, y, width, height = values[:4]
        _require_fractions(values[:4])
        if min(width, height) < 0:
            raise ValueError("the width or the height is negative")
        corners = around_centre(x, y, width, height)
        _require_fractions(corners)
        return corners

    def _around_polygon(self, values: list[float]) -> Corners:
        # On a line of a pose set, every third number after the box is a keypoint's visibility: 0, 1 or 2.
        visibilities = values[6::3]
        may_have_visibilities = (len(values) - 4) % 3 == 0 and set(visibilities) <= {0, 1, 2}
        cannot_be_polygon = len(values) % 2 == 1 or 2 in visibilities
        if may_have_visibilities and cannot_be_polygon:
            raise ValueError("it seems to hold a box and its keypoints. Set kpt_shape in data.yaml")
        _require_fractions(values)
        corners = around_points(values)
        self.log.converted["polygons"] += 1
        if _starts_with_a_box(values) and (may_have_visibilities or _box_holds_the_points(values)):
            self.polygons_like_poses += 1
        return corners


def _starts_with_a_box(values: list[float]) -> bool:
    """Whether the first four values, read as a centre and a size, give a box within the image."""
    x1, y1, x2, y2 = around_centre(*values[:4])
    return min(x1, y1) >= -0.01 and max(x2, y2) <= 1.01


def _box_holds_the_points(values: list[float]) -> bool:
    """Whether the other values, read as points, lie in or near that box. A hidden keypoint is 0, 0."""
    centre_x, centre_y, width, height, *coordinates = values
    points = [point for point in zip(coordinates[::2], coordinates[1::2], strict=True) if any(point)]
    return all(abs(x - centre_x) <= 0.6 * width and abs(y - centre_y) <= 0.6 * height for x, y in points)


def _numbers(line: str) -> list[float]:
    """They may be separated by spaces, commas or semicolons, and may have decimal commas."""
    words = [word.strip(",;") for word in line.split()]
    if len(words) == 1:
        words = line.split(";" if ";" in line else ",")
    try:
        numbers = [float(word.replace(",", ".")) for word in words]
    except ValueError:
        numbers = []
    if len(numbers) < 5:
        raise ValueError(f"expected five numbers, 'class centre_x centre_y width height', not '{line:.60}'")
    return numbers


def _require_fractions(values: Sequence[float]) -> None:
    if not all(-SLACK <= value <= 1 + SLACK for value in values):
        raise ValueError("coordinates are fractions of the image, from 0 to 1, not pixels")
