"""What a method hands to the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from espalier.metrics.caveats import Caveat
from espalier.report.examples import Examples, Selection

EXTREMES = 4  # how many of the best images are shown, and how many of the worst

type Row = Sequence[str | int | float]


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Row]
    note: str = ""  # how to read it
    is_main: bool = False  # it stands near the top of the report, and is printed in the console too
    selections: Sequence[Selection] = ()  # for each row: the `Examples` that a click on it shows


@dataclass(frozen=True)
class Chart:
    """A line chart."""

    title: str
    x_label: str
    lines: dict[str, tuple[Sequence[float], Sequence[float]]]  # the x and the y values, by the line's label
    logarithmic: bool = False  # of the y axis


@dataclass(frozen=True)
class Gallery:
    """A grid of images."""

    title: str
    images: Sequence[tuple[Image.Image, str]]  # each with its caption
    size: Literal["small", "medium", "wide"] = "medium"  # a wide image may take the page's width
    note: str = ""


Section = Table | Chart | Gallery | Examples


class Draws(NamedTuple):
    """A metric under each weighting of a bootstrap. Runs on the same images share the weightings, and so pair up."""

    metric: str  # without its split, such as `map50`
    images: str  # a hash of the images' names and labels
    deviations: list[float]  # of each draw from the metric


def best_and_worst(
    what: str, scores: np.ndarray, show: Callable[[int], tuple[Image.Image, str]], note: str = ""
) -> list[Gallery]:
    """A gallery of the images with the highest scores, and one of those with the lowest. No image is in both.

    Args:
        what: What the titles call the images.
        scores: (images,) An image whose score is NaN is never shown.
        show: Draws the image with this index, and gives it with its caption.
        note: How to read the drawings.
    """
    order = np.argsort(-scores, kind="stable")
    ranked = order[~np.isnan(scores[order])].tolist()
    count = min(EXTREMES, (len(ranked) + 1) // 2)
    best = ranked[:count]
    others = ranked[count:]
    worst = others[::-1][:count]

    galleries = []
    if best:
        galleries.append(Gallery(f"The best {what}", [show(image) for image in best], note=note))
    if worst:
        galleries.append(Gallery(f"The worst {what}", [show(image) for image in worst]))
    return galleries


@dataclass(frozen=True)
class Evaluation:
    """The result of scoring one split.

    Args:
        metrics: Fractions from 0 to 1, under keys such as `test/map50`.
        headline_keys: Those of the metrics that are printed, and shown at the top of the report.
        sections: The tables, charts and galleries of the report.
        caveats: What a reader of the metrics must know.
        advice: Plain findings, each with what to try. The report opens with them.
        draws: For `espalier compare`.
    """

    metrics: dict[str, float]
    headline_keys: Sequence[str]
    sections: Sequence[Section]
    caveats: Sequence[Caveat] = ()
    advice: Sequence[str] = ()
    draws: Draws | None = None

    def before(self, other: Evaluation) -> Evaluation:
        """Both as one, with this one's parts first."""
        return Evaluation(
            self.metrics | other.metrics,
            [*self.headline_keys, *other.headline_keys],
            [*self.sections, *other.sections],
            [*self.caveats, *other.caveats],
            [*self.advice, *other.advice],
            self.draws or other.draws,
        )

    def with_caveats(self, split: str, caveats: Sequence[Caveat]) -> Evaluation:
        """Add caveats. Each also becomes a metric, so that `metrics.json` shows it."""
        caveat_metrics = {f"{split}/{caveat.key}": caveat.value for caveat in caveats}
        return replace(self, metrics=self.metrics | caveat_metrics, caveats=[*self.caveats, *caveats])

    def as_validation(self) -> Evaluation:
        """Rename `test/` to `val/`, for validation images that were scored in the place of the test split."""
        metrics = {validation_key(key): value for key, value in self.metrics.items() if key.startswith("test/")}
        headline_keys = [validation_key(key) for key in self.headline_keys]
        return replace(self, metrics=metrics, headline_keys=headline_keys)

    def headline(self) -> list[tuple[str, float]]:
        """The key and the value of each headline metric that there is."""
        return [(key, self.metrics[key]) for key in self.headline_keys if key in self.metrics]


def in_split(split: str, metrics: Mapping[str, float]) -> dict[str, float]:
    """With keys such as `test/map50` in place of `map50`."""
    return {f"{split}/{name}": value for name, value in metrics.items()}


def validation_key(key: str) -> str:
    """`val/map50` for `test/map50`."""
    return key.replace("test/", "val/", 1)
