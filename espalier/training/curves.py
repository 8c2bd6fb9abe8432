"""What is logged while a run trains."""

import time
from typing import Any

import torch
from pydantic import PositiveInt, validate_call
from pytorch_lightning import Callback, Trainer

from espalier.io.console import say
from espalier.training.loggers import log_galleries

POINTS_A_RUN = 100  # a short run logs more often, so that it too has curves


class Curves(Callback):
    """Loss terms, learning rate, speed and time spent waiting for data; after each validation, figures and images."""

    @validate_call
    def __init__(self, *, every_n_steps: PositiveInt) -> None:
        self.every_n_steps = every_n_steps

    def on_train_start(self, trainer: Trainer, method: Any) -> None:
        self.interval = max(1, min(self.every_n_steps, trainer.max_steps // POINTS_A_RUN))
        self.logged_step = trainer.global_step
        self.waited = self.worked = 0.0
        self.clock = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self.waited += self._lap()
        self.learning_rate = trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_batch_end(self, trainer: Trainer, method: Any, *_: Any) -> None:
        steps = trainer.global_step - self.logged_step
        if steps < self.interval and trainer.global_step < trainer.max_steps:
            self.worked += self._lap()
            return
        losses = method.losses.means(trainer.global_step)
        method.losses.reset()
        over_ranks = trainer.strategy.reduce(torch.tensor(list(losses.values()), device=method.device)).tolist()
        self.worked += self._lap()
        metrics = {f"loss/{name}": value for name, value in zip(losses, over_ranks, strict=True)}
        metrics["learning_rate"] = self.learning_rate
        metrics["speed/images_per_second"] = steps * method.trainer.datamodule.batch_size / (self.waited + self.worked)
        metrics["speed/data_wait_seconds"] = self.waited / steps
        self._log(trainer, metrics)
        self.logged_step, self.waited, self.worked = trainer.global_step, 0.0, 0.0

    def on_validation_end(self, trainer: Trainer, method: Any) -> None:
        evaluation = method.evaluation
        self._log(trainer, evaluation.metrics)
        log_galleries(trainer.loggers, evaluation, trainer.global_step)
        headline = ", ".join(f"{key} {value:.3f}" for key, value in evaluation.headline())
        say(" ".join([f"Step {trainer.global_step}: {headline}.", *(caveat.text for caveat in evaluation.caveats)]))
        self._lap()  # validation is neither training nor waiting

    def _log(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        trainer.callback_metrics.update({key: torch.tensor(value) for key, value in metrics.items()})
        for logger in trainer.loggers:
            logger.log_metrics(metrics, step=trainer.global_step)

    def _lap(self) -> float:
        before, self.clock = self.clock, time.perf_counter()
        return self.clock - before
