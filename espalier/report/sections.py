"""What a method hands to the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from espalier.metrics.caveats import Caveat

EXTREMES = 4  # how many of the best images are shown, and how many of the worst


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | float]]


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
    wide: bool = False  # each takes the page's width


Section = Table | Chart | Gallery


def best_and_worst(what: str, scores: np.ndarray, show: Callable[[int], tuple[Image.Image, str]]) -> list[Gallery]:
    """A gallery of the images with the highest scores, and one of those with the lowest. No image is in both.

    Args:
        what: What the titles call the images.
        scores: (images,) An image whose score is NaN is never shown.
        show: Draws the image with this index, and gives it with its caption.
    """
    order = np.argsort(-scores, kind="stable")
    ranked = order[~np.isnan(scores[order])].tolist()
    count = min(EXTREMES, (len(ranked) + 1) // 2)
    best = ranked[:count]
    others = ranked[count:]
    worst = others[::-1][:count]

    galleries = []
    if best:
        galleries.append(Gallery(f"The best {what}", [show(image) for image in best]))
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
    """

    metrics: dict[str, float]
    headline_keys: Sequence[str]
    sections: Sequence[Section]
    caveats: Sequence[Caveat] = ()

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


def validation_key(key: str) -> str:
    """`val/map50` for `test/map50`."""
    return key.replace("test/", "val/", 1)
