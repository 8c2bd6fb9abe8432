"""What a method hands to the report."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image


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


Section = Table | Chart | Gallery


@dataclass(frozen=True)
class Evaluation:
    figures: dict[str, float]  # fractions from 0 to 1
    headline_keys: Sequence[str]
    sections: Sequence[Section]

    def headline(self) -> list[tuple[str, float]]:
        return [(key, self.figures[key]) for key in self.headline_keys if key in self.figures]
