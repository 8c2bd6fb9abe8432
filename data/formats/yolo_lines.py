"""A line of YOLO's text labels: `class centre_x centre_y width height`, in fractions of the image."""

import re
from collections.abc import Mapping
from pathlib import Path

from espalier.errors import UserError
from espalier.io.files import head_of, read_lines
from espalier.io.findings import skippable
from espalier.records import Box

from ..reading.box_checks import FEWEST_FOR_A_PATTERN, BoxAccount, warn
from ..reading.box_shapes import Corners, around_points

SLACK = 0.5  # how far outside the image a fraction may lie before it is taken for pixels
LABEL_LINE = re.compile(rb"\A(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t,;]+-?[\d.][\d.eE+-]*){4}")


def holds_labels(file: Path) -> bool:
    """Unlike a README, a list of images or an empty file."""
    return file.suffix.lower() == ".txt" and bool(LABEL_LINE.match(head_of(file)))


class LabelReader:
    """Reads the label files of one set, and keeps what only all of them together can show."""

    def __init__(self, source: Path, keypoint_values: int = 0) -> None:
        self.account = BoxAccount(source)
        self.keypoint_values = keypoint_values  # after the box, on a line of a pose set
        self.has_class_zero = False
        self.is_one_past_the_names = False
        self.outlines_like_poses = 0

    def boxes(self, file: Path, names: Mapping[int, str], size: tuple[int, int]) -> list[Box]:
        width, height = size
        boxes = []
        for number, line in read_lines(file):
            self.account.objects += 1
            try:
                index, *values = _numbers(line)
                x1, y1, x2, y2 = self._corners(values)
                boxes.append(Box(self._name(index, names), x1 * width, y1 * height, x2 * width, y2 * height))
            except ValueError as error:
                self.account.odd.add(f"{file}, line {number}: {error}.")
        return boxes

    def settle(self) -> None:
        source = self.account.source
        self.account.settle()
        with skippable():
            if self.is_one_past_the_names and not self.has_class_zero:
                raise UserError(f"The labels of {source} seem to count their classes from 1. YOLO counts from 0.")
        if self.account.reshaped["polygons"] == self.outlines_like_poses >= FEWEST_FOR_A_PATTERN:
            warn(
                f"The polygons of {source} look like a box and its keypoints. If they are, set kpt_shape in data.yaml."
            )

    def _name(self, index: float, names: Mapping[int, str]) -> str:
        self.has_class_zero |= index == 0
        if index not in names:
            self.is_one_past_the_names |= index == len(names) > 1
            raise ValueError(f"class {index:g} has no name. There are {len(names)}, counted from 0")
        return names[int(index)]

    def _corners(self, values: list[float]) -> Corners:
        extra = len(values) - 4
        if self.keypoint_values and extra not in (0, self.keypoint_values):
            raise ValueError(f"kpt_shape asks for {self.keypoint_values} numbers after the box, but there are {extra}")
        if extra == 1 and not self.keypoint_values:
            if not 0 <= values[4] <= 1:
                raise ValueError(f"the sixth number, {values[4]:g}, may be an angle or a track id. Remove that column")
            self.account.unused["confidence"] += 1
        elif extra > 1 and not self.keypoint_values:
            return self._around_polygon(values)
        x, y, width, height = _fractions(values[:4])
        if min(width, height) < 0:
            raise ValueError("the width or the height is negative")
        x1, y1, x2, y2 = _fractions([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
        return x1, y1, x2, y2

    def _around_polygon(self, values: list[float]) -> Corners:
        has_visibility = (len(values) - 4) % 3 == 0 and set(values[6::3]) <= {0, 1, 2}
        if has_visibility and (len(values) % 2 or 2 in values[6::3]):
            raise ValueError("it seems to hold a box and its keypoints. Set kpt_shape in data.yaml")
        corners = around_points(_fractions(values))
        self.account.reshaped["polygons"] += 1
        x, y, width, height, *points = values
        is_in_image = min(x - width / 2, y - height / 2) >= -0.01 and max(x + width / 2, y + height / 2) <= 1.01
        offsets = [(px - x, py - y) for px, py in zip(points[::2], points[1::2], strict=True) if px or py]
        holds_points = all(abs(right) <= width * 0.6 and abs(down) <= height * 0.6 for right, down in offsets)
        self.outlines_like_poses += is_in_image and (holds_points or has_visibility)
        return corners


def _numbers(line: str) -> list[float]:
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


def _fractions(values: list[float]) -> list[float]:
    if not all(-SLACK <= value <= 1 + SLACK for value in values):
        raise ValueError("coordinates are fractions of the image, from 0 to 1, not pixels")
    return values
