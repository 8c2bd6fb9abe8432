"""What a method hands to the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

EXTREMES = 4  # pictures shown at each end


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | float]]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    lines: dict[str, tuple[Sequence[float], Sequence[float]]]
    logarithmic: bool = False


@dataclass(frozen=True)
class Gallery:
    title: str
    pictures: Sequence[tuple[Image.Image, str]]  # each with its caption
    wide: bool = False  # each takes the page's width


def best_and_worst(what: str, merits: np.ndarray, show: Callable[[int], tuple[Image.Image, str]]) -> list[Gallery]:
    """Pictures whose merit is not a number are in neither."""
    order = [row for row in np.argsort(-merits, kind="stable").tolist() if not np.isnan(merits[row])]
    count = min(EXTREMES, (len(order) + 1) // 2)
    ends = {"best": order[:count], "worst": order[count:][::-1][:count]}
    return [Gallery(f"The {end} {what}", list(map(show, rows))) for end, rows in ends.items() if rows]


Section = Table | Chart | Gallery


@dataclass(frozen=True)
class Evaluation:
    figures: dict[str, float]  # fractions from 0 to 1
    headline_keys: Sequence[str]
    sections: Sequence[Section]

    def headline(self) -> list[tuple[str, float]]:
        return [(key, self.figures[key]) for key in self.headline_keys if key in self.figures]
