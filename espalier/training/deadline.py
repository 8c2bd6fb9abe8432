"""`trainer.max_minutes`: shortening a run's schedule so that all of the run, test and report included, ends in time."""

import time
from typing import cast

from pytorch_lightning import Callback, LightningModule, Trainer

from espalier.distributed.ranks import gather
from espalier.io.console import say
from espalier.method import Method

UNTIMED_STEPS = 3  # they are slow, because workers start and code is compiled
STEPS_BETWEEN_PLANS = 5
REPORT_SECONDS = 15  # for starting Python, saving and writing the report
SAFETY_FACTOR = 1.3  # on the time that scoring is expected to take


class Deadline(Callback):
    """Every few steps it works out how many more fit, and makes that the run's length.

    The learning rate follows the length, so a shortened run still ends at a low rate. A run is never lengthened.

    Args:
        minutes: For the whole run. A resumed run has what its earlier parts have left.
        started: When this part began, by `time.monotonic`.
    """

    def __init__(self, minutes: float, started: float) -> None:
        self.seconds = 60 * minutes
        self.started = started
        self.steps: int | None = None  # the latest plan
        self._seconds_per_scored_image: float | None = None

    def state_dict(self) -> dict[str, float | None]:
        return {"spent": self._spent, "steps": self.steps}

    def load_state_dict(self, state_dict: dict[str, float]) -> None:
        self.started -= state_dict["spent"]
        self.steps = int(state_dict["steps"])

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._full_length = trainer.max_steps
        self._set_length(trainer, self.steps or trainer.max_steps)
        self._first_timed_step = trainer.global_step + UNTIMED_STEPS
        self._timing_since = time.monotonic()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: object, batch_idx: int) -> None:
        timed_steps = trainer.global_step - self._first_timed_step
        is_between_steps = batch_idx % trainer.accumulate_grad_batches == 0
        if not is_between_steps or timed_steps < 0 or timed_steps % STEPS_BETWEEN_PLANS:
            return
        if timed_steps == 0:
            self._timing_since = time.monotonic()
            return
        seconds_per_step = (time.monotonic() - self._timing_since) / timed_steps
        seconds_left = self.seconds - self._spent - self._finishing_seconds(cast(Method, pl_module), seconds_per_step)
        steps_left = min(gather(int(seconds_left / seconds_per_step)))
        self._set_length(trainer, min(self._full_length, trainer.global_step + max(1, steps_left)))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validation_started = time.monotonic()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        seconds = time.monotonic() - self._validation_started
        self._timing_since += seconds
        self._seconds_per_scored_image = seconds / _image_count(cast(Method, pl_module), "val")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.max_steps < self._full_length:
            say(
                f"To end in time, the schedule was shortened from {self._full_length:,} to {trainer.max_steps:,} steps."
            )

    @property
    def _spent(self) -> float:
        return time.monotonic() - self.started

    def _finishing_seconds(self, method: Method, seconds_per_step: float) -> float:
        """For the last validation, the test and the report. Before any validation, training's speed has to tell."""
        seconds_per_image = self._seconds_per_scored_image
        if seconds_per_image is None:
            seconds_per_image = method.scoring_cost * seconds_per_step / method.trainer.datamodule.batch_size
        images = _image_count(method, "val") + _image_count(method, "test")
        return SAFETY_FACTOR * images * seconds_per_image + REPORT_SECONDS

    def _set_length(self, trainer: Trainer, steps: int) -> None:
        self.steps = steps
        trainer.fit_loop.epoch_loop.max_steps = steps  # it has no public setter, so test_fast_recipe.py guards this


def _image_count(method: Method, split: str) -> int:
    return sum(len(getattr(splits, split)) for splits in method.trainer.datamodule.image_sets().values())
