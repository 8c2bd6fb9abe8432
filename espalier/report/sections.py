"""What a method hands to the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from espalier.metrics.caveats import Caveat

EXTREMES = 4  # images shown at each end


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
    images: Sequence[tuple[Image.Image, str]]  # each with its caption
    wide: bool = False  # each takes the page's width


def best_and_worst(what: str, merits: np.ndarray, show: Callable[[int], tuple[Image.Image, str]]) -> list[Gallery]:
    """Images whose merit is not a number are in neither."""
    order = [row for row in np.argsort(-merits, kind="stable").tolist() if not np.isnan(merits[row])]
    count = min(EXTREMES, (len(order) + 1) // 2)
    ends = {"best": order[:count], "worst": order[count:][::-1][:count]}
    return [Gallery(f"The {end} {what}", list(map(show, rows))) for end, rows in ends.items() if rows]


Section = Table | Chart | Gallery


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]  # fractions from 0 to 1
    headline_keys: Sequence[str]
    sections: Sequence[Section]
    caveats: Sequence[Caveat] = ()

    def with_caveats(self, split: str, caveats: Sequence[Caveat]) -> Evaluation:
        marks = {f"{split}/{caveat.key}": caveat.value for caveat in caveats}
        return replace(self, metrics=self.metrics | marks, caveats=[*self.caveats, *caveats])

    def as_validation(self) -> Evaluation:
        """For validation images that were scored in the place of the test split."""
        tested = {key: value for key, value in self.metrics.items() if key.startswith("test/")}
        metrics = {key.replace("test/", "val/", 1): value for key, value in tested.items()}
        headline_keys = [key.replace("test/", "val/", 1) for key in self.headline_keys]
        return replace(self, metrics=metrics, headline_keys=headline_keys)

    def headline(self) -> list[tuple[str, float]]:
        return [(key, self.metrics[key]) for key in self.headline_keys if key in self.metrics]
