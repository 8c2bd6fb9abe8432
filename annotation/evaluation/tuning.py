"""Choosing the settings of completion on validation images.

A system is the full method, or an ablation that leaves a part of it out. Each gets its own best settings.
"""

from collections.abc import Callable
from functools import cache

from annotation.completion import Choice
from annotation.settings import Grid

FULL_SYSTEM = "full"
SYSTEM_TITLES = {
    "network": "Network alone",
    "neighbours": "The lattice's neighbours, without it",
    "best_neighbours": "Plain neighbours at their own best",
    "lattice": "Neighbours weighted by the lattice",
    "no_lattice": "Network + plain neighbours",
    "implications": "Network + implications",
    FULL_SYSTEM: "Network + lattice",
    # These two are there only if the grid has both kinds of first tags.
    "whole": "Network + lattice, whole-image first tags",
    "regions": "Network + lattice, region tags",
}

# Groups of `Choice`'s fields. The search visits them in the order in which they are named.
_RANKING = ("bonus", "quota")
_NEIGHBOURS = ("sharpness", "neighbours")
_LATTICE = ("reading", "trust")

type Quality = Callable[[Choice], float]


def metric_key(name: str, system: str) -> str:
    """Such as `f1` for the full method, and `f1_network` for the network alone."""
    return name if system == FULL_SYSTEM else f"{name}_{system}"


def choose_systems(grid: Grid, quality: Quality) -> dict[str, Choice]:
    """The best choice for each system. The search for one starts from the result for a simpler one.

    Args:
        grid: The values to try for each field of `Choice`.
        quality: A metric on validation images. Higher is better.
    """
    quality = cache(quality)

    def tune(start: Choice, *fields: str) -> Choice:
        return _coordinate_ascent(start, _subgrid(grid, *fields), quality)

    middle = Choice(**{field: values[len(values) // 2] for field, values in grid.items()})._replace(implications=0)
    network = tune(middle._replace(fusion=0, reading=None), *_RANKING)
    best_neighbours = tune(middle._replace(fusion=1, reading=None), *_NEIGHBOURS, *_RANKING)
    lattice = tune(best_neighbours._replace(reading=middle.reading), *_LATTICE, "first_tags", *_NEIGHBOURS, *_RANKING)
    same_neighbours = tune(lattice._replace(reading=None), *_RANKING)

    plain_grid = _subgrid(grid, "fusion", *_NEIGHBOURS, *_RANKING)
    no_lattice = _fuse(network, best_neighbours, plain_grid, quality)

    full_grid = _subgrid(grid, "fusion", *_LATTICE, *_NEIGHBOURS, *_RANKING)
    full_by_kind = {}
    for kind, first_tags in _first_tags_by_kind(grid).items():
        start = lattice._replace(first_tags=first_tags[-1])
        fused = _fuse(network, start, {**full_grid, "first_tags": first_tags}, quality)
        full_by_kind[kind] = tune(fused, "implications", "fusion")

    systems = {
        "network": network,
        "neighbours": same_neighbours,
        "best_neighbours": best_neighbours,
        "lattice": lattice,
        "no_lattice": no_lattice,
        "implications": tune(network, "implications"),
        FULL_SYSTEM: max(full_by_kind.values(), key=quality),
    }
    if len(full_by_kind) > 1:
        systems |= full_by_kind
    return systems


def _fuse(network: Choice, neighbours: Choice, grid: Grid, quality: Quality) -> Choice:
    """The best mixture of the network and the neighbours, starting from the best choice for each alone.

    At a fusion of 0 the neighbours' settings have no effect, and the search would stall. So 0 is tried last.
    """
    positive_weights = [weight for weight in grid["fusion"] if weight > 0] or [0]
    start = neighbours._replace(fusion=positive_weights[0], quota=network.quota, bonus=network.bonus)
    fused = _coordinate_ascent(start, {**grid, "fusion": positive_weights}, quality)
    if 0 not in grid["fusion"]:
        return fused
    network_alone = network._replace(first_tags=fused.first_tags)
    return max(fused, network_alone, key=quality)


def _coordinate_ascent(choice: Choice, grid: Grid, quality: Quality) -> Choice:
    """Give one field at a time its best value, until no field gains. In a tie, the present value stays."""
    while True:
        previous = choice
        for field, values in grid.items():
            variants = [choice._replace(**{field: value}) for value in values]
            choice = max([choice, *variants], key=quality)
        if choice == previous:
            return choice


def _subgrid(grid: Grid, *fields: str) -> Grid:
    return {field: grid[field] for field in fields}


def _first_tags_by_kind(grid: Grid) -> Grid:
    """The grid's values of `first_tags`: the numbers under "whole", and "regions" under its own name."""
    by_kind: dict[str, list[int | str]] = {}
    for value in grid["first_tags"]:
        kind = "regions" if value == "regions" else "whole"
        by_kind.setdefault(kind, []).append(value)
    return by_kind
