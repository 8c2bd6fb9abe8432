"""The settings under `model` that both training and prediction need. `configs/model/annotation.yaml` explains each."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from annotation.completion import TUNED_FIELDS
from annotation.lattice import MAX_OBJECTS
from annotation.relatedness import Reading, Terms
from annotation.taggers.kernel import KernelSettings
from annotation.taggers.regions import Regions
from espalier.settings.components import Config
from espalier.settings.validation import Fraction, Settings, naming_keys

type NonEmptyList[Value] = Annotated[list[Value], Field(min_length=1)]
type Grid = Mapping[str, Sequence[Any]]  # for some fields of `Choice`, the values to try


class CompletionSettings(Settings):
    variance: Annotated[float, Field(gt=0, le=1)]
    alpha: NonNegativeFloat
    beta: NonNegativeFloat
    gamma: NonNegativeFloat
    sigma: Fraction
    tau: PositiveFloat
    least_gain: NonNegativeFloat
    neighbours: NonEmptyList[Annotated[int, Field(ge=1, lt=MAX_OBJECTS)]]
    first_tags: NonEmptyList[NonNegativeInt | Literal["regions"]]
    reading: NonEmptyList[Reading]
    fusion: NonEmptyList[Fraction]
    sharpness: NonEmptyList[Annotated[float, Field(ge=0, le=64)]]
    trust: NonEmptyList[Annotated[float, Field(gt=0, le=8)]]
    implications: NonEmptyList[Annotated[float, Field(ge=0, le=4)]]
    quota: NonEmptyList[NonNegativeFloat]
    bonus: NonEmptyList[NonNegativeInt]

    @property
    def terms(self) -> Terms:
        return Terms(self.alpha, self.beta, self.gamma, self.sigma, self.tau)

    @property
    def grid(self) -> Grid:
        """The values that validation picks from."""
        return {field: getattr(self, field) for field in TUNED_FIELDS}


class TaggerSettings(Settings):
    head: Literal["softmax", "kernel"]
    text_model: str | None
    kernel: KernelSettings
    regions: Regions
    completion: CompletionSettings

    @staticmethod
    def of_checkpoint(config: Config) -> TaggerSettings:
        """Validate a checkpoint's settings. Those that only training needs, such as the optimiser's, are left out."""
        values = {key: value for key, value in config["model"].items() if key in TaggerSettings.model_fields}
        with naming_keys("model"):
            return TaggerSettings(**values)

    @property
    def regions_if_used(self) -> Regions | None:
        """Finding regions is slow, so it is done only if validation may choose them."""
        return self.regions if "regions" in self.completion.first_tags else None
