"""Picking the settings of completion on validation images, for the method and for what it is compared with."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from annotation.completion import Choice
from annotation.lattice import MAX_OBJECTS
from annotation.relatedness import Reading, Terms
from espalier.settings.validation import Fraction, Settings

type Some[Value] = Annotated[list[Value], Field(min_length=1)]
SYSTEMS = {
    "network": "Network alone",
    "neighbours": "The lattice's neighbours, without it",
    "best_neighbours": "Plain neighbours at their own best",
    "lattice": "Neighbours weighted by the lattice",
    "no_lattice": "Network + plain neighbours",
    "full": "Network + lattice",
}
_RANKING = ("bonus", "quota")


class CompletionSettings(Settings):
    variance: Annotated[float, Field(gt=0, le=1)]
    alpha: NonNegativeFloat
    beta: NonNegativeFloat
    gamma: NonNegativeFloat
    sigma: Fraction
    tau: PositiveFloat
    neighbours: Some[Annotated[int, Field(ge=1, lt=MAX_OBJECTS)]]
    first_tags: Some[NonNegativeInt | Literal["regions"]]
    reading: Some[Reading]
    fusion: Some[Fraction]
    sharpness: Some[Annotated[float, Field(ge=0, le=64)]]
    trust: Some[Annotated[float, Field(gt=0, le=8)]]
    quota: Some[NonNegativeFloat]
    bonus: Some[NonNegativeInt]

    @property
    def terms(self) -> Terms:
        return Terms(self.alpha, self.beta, self.gamma, self.sigma, self.tau)

    def options(self) -> dict[str, list[Any]]:
        return {name: getattr(self, name) for name in Choice._fields if name != "cuts"}


def choose_systems(options: Mapping[str, Sequence[Any]], quality: Callable[[Choice], float]) -> dict[str, Choice]:
    """The best choice for each of `SYSTEMS`, and for the full method from each kind of first tags."""
    quality = cache(quality)

    def climb(start: Choice, *free: str) -> Choice:
        return _climb(start, {name: options[name] for name in free}, quality)

    middle = Choice(**{name: values[len(values) // 2] for name, values in options.items()})
    plain, weighing = ("sharpness", "neighbours", *_RANKING), ("reading", "trust")
    network = climb(middle._replace(fusion=0, reading=None), *_RANKING)
    best_neighbours = climb(middle._replace(fusion=1, reading=None), *plain)
    lattice = climb(best_neighbours._replace(reading=middle.reading), *weighing, "first_tags", *plain)

    def fuse(start: Choice, *free: str, **narrowed: Sequence[Any]) -> Choice:
        """At a fusion of 0 no other setting would matter, so it is tried last."""
        weights = [weight for weight in options["fusion"] if weight] or [0]
        start = start._replace(fusion=weights[0], quota=network.quota, bonus=network.bonus)
        fused = _climb(start, {"fusion": weights} | {name: options[name] for name in free} | narrowed, quality)
        alone = network._replace(first_tags=fused.first_tags)
        return max([fused, *[alone] * (0 in options["fusion"])], key=quality)

    sources: dict[str, list[Any]] = {}
    for first in options["first_tags"]:
        sources.setdefault("regions" if first == "regions" else "whole", []).append(first)
    full = {
        source: fuse(lattice._replace(first_tags=firsts[-1]), *weighing, *plain, first_tags=firsts)
        for source, firsts in sources.items()
    }
    return {
        "network": network,
        "neighbours": climb(lattice._replace(reading=None), *_RANKING),
        "best_neighbours": best_neighbours,
        "lattice": lattice,
        "no_lattice": fuse(best_neighbours, *plain),
        "full": max(full.values(), key=quality),
    } | (full if len(full) > 1 else {})


def _climb(choice: Choice, options: Mapping[str, Sequence[Any]], quality: Callable[[Choice], float]) -> Choice:
    """One setting at a time, until none gains."""
    while True:
        before = choice
        for name, values in options.items():
            choice = max([choice, *(choice._replace(**{name: value}) for value in values)], key=quality)
        if choice == before:
            return choice
