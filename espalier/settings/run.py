"""The settings of a whole run, validated. The data, the model and the backbone validate their own groups."""

import math
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt

from espalier.distributed.devices import choose_accelerator, choose_precision
from espalier.settings.components import Config
from espalier.settings.validation import AddedClasses, Settings, naming_keys

AUTO_EPOCHS_OF_ONE_STEP = 600
FEWEST_AUTO_EPOCHS = 6


class TrainerSettings(Settings):
    """The keys under `trainer` that we interpret. All others go to Lightning as they are."""

    model_config = ConfigDict(extra="allow")

    accelerator: str
    precision: str | int
    max_epochs: PositiveFloat | Literal["auto"]
    longest_schedule: PositiveInt | None
    max_steps: PositiveInt | None
    max_minutes: PositiveFloat | None
    validations: PositiveInt
    freeze_batch_norm: bool
    sync_batchnorm: bool | None
    compile: bool
    accumulate_grad_batches: PositiveInt | Literal["auto"]

    def steps(self, steps_per_epoch: int, batch_growth: float = 1) -> int:
        """The length of the run. With a grown batch, the longest schedule shows as many images as it would have."""
        by_epochs = math.ceil(self._epochs(steps_per_epoch) * steps_per_epoch)
        if not by_epochs:
            return 0
        if self.max_steps:
            return self.max_steps
        if self.longest_schedule:
            return min(by_epochs, math.ceil(self.longest_schedule / batch_growth))
        return by_epochs

    def _epochs(self, steps_per_epoch: int) -> float:
        """With `auto`, sixteen times the images get twice the steps, until the epochs would become too few."""
        if self.max_epochs != "auto":
            return self.max_epochs
        return max(FEWEST_AUTO_EPOCHS, AUTO_EPOCHS_OF_ONE_STEP / max(1, steps_per_epoch) ** 0.75)


class FolderSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    dir: str | None


class RunSettings(Settings):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    experiment: str | None
    recipe: Literal["full", "sample"]
    seed: Annotated[int, Field(ge=0, lt=2**32, strict=True)]
    init_from: str | None = None  # an evaluation has none
    add_classes: AddedClasses | None = None  # only an evaluation has them
    run: FolderSettings
    cache: FolderSettings
    trainer: TrainerSettings

    @property
    def is_sample(self) -> bool:
        return self.recipe == "sample"

    def check_hardware(self) -> None:
        """Refuse an accelerator or a precision that this machine lacks."""
        choose_precision(self.trainer.precision, choose_accelerator(self.trainer.accelerator))


def run_settings(config: Config) -> RunSettings:
    with naming_keys(""):
        return RunSettings(**config)
