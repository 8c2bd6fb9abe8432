"""The settings under `model.rescoring`. For each rescorer, a grid lists the values that cross-validation tries."""

import itertools
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from espalier.settings.validation import Fraction, Settings

RescorerName = Literal["input", "nms", "soft_nms", "structured", "boosted", "stacked", "visual"]
RescorerChoice = RescorerName | Literal["best"]
Options = dict[str, Any]  # a value from each list of a grid

_NOT_EMPTY = Field(min_length=1)


class Grid(Settings):
    def combinations(self) -> list[Options]:
        """Every way to take one value from each list."""
        lists = self.model_dump()
        return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]


class NmsGrid(Grid):
    nms_iou: Annotated[list[Fraction], _NOT_EMPTY]


class SoftNmsGrid(Grid):
    sigma: Annotated[list[PositiveFloat], _NOT_EMPTY]


class LayoutGrid(NmsGrid):
    c: Annotated[list[PositiveFloat], _NOT_EMPTY]


class StructuredGrid(LayoutGrid):
    ranking: Annotated[list[Literal["greedy", "marginals"]], _NOT_EMPTY]


class BoostedGrid(NmsGrid):
    trees: Annotated[list[PositiveInt], _NOT_EMPTY]
    depth: Annotated[list[Annotated[int, Field(ge=1, le=10)]], _NOT_EMPTY]


class RescoringSettings(Settings):
    use: RescorerChoice
    folds: Annotated[int, Field(ge=2)]
    nms: NmsGrid
    soft_nms: SoftNmsGrid
    structured: StructuredGrid
    boosted: BoostedGrid
    stacked: LayoutGrid
    visual: LayoutGrid

    def grid(self, name: RescorerName) -> Grid:
        return Grid() if name == "input" else getattr(self, name)
