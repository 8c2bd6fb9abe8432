"""What is logged while a run trains."""

import time
from typing import cast

import torch
from pydantic import PositiveInt, validate_call
from pytorch_lightning import Callback, LightningModule, Trainer

from espalier.io.console import say
from espalier.method import Method
from espalier.training.loggers import log_galleries

MIN_POINTS = 100  # of a curve. A short run logs more often than `every_n_steps` to reach them


class Curves(Callback):
    """Logs the loss terms, the learning rate and the speed, and after each validation its metrics and images."""

    @validate_call
    def __init__(self, *, every_n_steps: PositiveInt) -> None:
        self.every_n_steps = every_n_steps

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._interval = max(1, min(self.every_n_steps, trainer.max_steps // MIN_POINTS))
        self._clock = time.perf_counter()
        self._start_interval(trainer.global_step)

    def on_train_batch_start(self, trainer: Trainer, *_: object) -> None:
        self._waiting_seconds += self._lap()
        self._learning_rate = trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object) -> None:
        steps = trainer.global_step - self._logged_step
        if steps < self._interval and trainer.global_step < trainer.max_steps:
            self._working_seconds += self._lap()
            return
        method = cast(Method, pl_module)
        metrics = _take_mean_losses(trainer, method)
        self._working_seconds += self._lap()  # only now, because reading the losses waits for the GPU

        images = steps * method.trainer.datamodule.batch_size
        metrics["learning_rate"] = self._learning_rate
        metrics["speed/images_per_second"] = images / (self._waiting_seconds + self._working_seconds)
        metrics["speed/data_wait_seconds"] = self._waiting_seconds / steps
        _log(trainer, metrics)
        self._start_interval(trainer.global_step)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        evaluation = cast(Method, pl_module).evaluation
        _log(trainer, evaluation.metrics)
        log_galleries(trainer.loggers, evaluation, trainer.global_step)

        headline = ", ".join(f"{key} {value:.3f}" for key, value in evaluation.headline())
        sentences = [f"Step {trainer.global_step}: {headline}."]
        sentences += [caveat.text for caveat in evaluation.caveats]
        say(" ".join(sentences))
        self._lap()  # validation is neither training nor waiting

    def _start_interval(self, step: int) -> None:
        self._logged_step = step
        self._waiting_seconds = 0.0  # for data
        self._working_seconds = 0.0

    def _lap(self) -> float:
        """The seconds since the last call."""
        now = time.perf_counter()
        seconds = now - self._clock
        self._clock = now
        return seconds


def _take_mean_losses(trainer: Trainer, method: Method) -> dict[str, float]:
    """Each term's mean over all ranks, and over the steps since the last call."""
    on_this_rank = method.losses.means(trainer.global_step)
    method.losses.reset()
    values = torch.tensor(list(on_this_rank.values()), device=method.device)
    means = trainer.strategy.reduce(values).tolist()
    return {f"loss/{name}": mean for name, mean in zip(on_this_rank, means, strict=True)}


def _log(trainer: Trainer, metrics: dict[str, float]) -> None:
    """To the loggers, and to `callback_metrics`, where other callbacks look for them."""
    trainer.callback_metrics.update({key: torch.tensor(value) for key, value in metrics.items()})
    for logger in trainer.loggers:
        logger.log_metrics(metrics, step=trainer.global_step)
