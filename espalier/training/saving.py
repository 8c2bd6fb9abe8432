"""When checkpoints are written."""

import math
import signal
import time
from pathlib import Path
from typing import Any

import torch
from pydantic import PositiveFloat, validate_call
from pytorch_lightning import Callback, Trainer

from espalier.console import say
from espalier.datamodule import STOP_SIGNALS
from espalier.run_folder import RunFolder


class Saving(Callback):
    """`last.ckpt` after each validation, by the clock, and when asked to stop; `best.ckpt` when `val/score` rises.

    Lightning's own callback refreshes `last.ckpt` only with a new best, and its SIGTERM handler saves nothing.
    """

    @validate_call
    def __init__(self, *, every_minutes: PositiveFloat) -> None:
        self.every_seconds = 60 * every_minutes
        self.best_score = -math.inf
        self.stop_signal = 0

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score = state_dict["best_score"]

    def on_train_start(self, trainer: Trainer, method: Any) -> None:
        self.folder = RunFolder(Path(trainer.default_root_dir))
        self.saved_at = time.monotonic()
        # A handler only takes note. Saving from inside one would catch the weights halfway through a step.
        self.handlers = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}

    def on_train_batch_start(self, trainer: Trainer, method: Any, batch: Any, batch_idx: int) -> None:
        if batch_idx % trainer.accumulate_grad_batches == 0:
            self._between_steps(trainer, method)

    def _between_steps(self, trainer: Trainer, method: Any) -> None:
        stop_signal, is_due = self.stop_signal, int(time.monotonic() - self.saved_at > self.every_seconds)
        if trainer.world_size > 1:
            wishes = torch.tensor([stop_signal, is_due], device=method.device)
            stop_signal, is_due = trainer.strategy.reduce(wishes, reduce_op="max").tolist()
        if stop_signal or is_due:
            self._save_last(trainer)
        if stop_signal:
            say(
                f"Stopped at step {trainer.global_step}. To go on, run the same command with run.dir={self.folder.path}"
            )
            raise SystemExit(128 + stop_signal)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # makes Lightning validate the final weights, wherever the interval falls

    def on_validation_end(self, trainer: Trainer, method: Any) -> None:
        score = method.evaluation.figures["val/score"]
        if score >= self.best_score:  # of equals, the one that has trained longer
            self.best_score = score
            trainer.save_checkpoint(self.folder.best, weights_only=True)
        self._save_last(trainer)

    def on_train_end(self, trainer: Trainer, method: Any) -> None:
        self._between_steps(trainer, method)  # a signal may have come during the last validation
        for number, handler in self.handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: object) -> None:
        self.stop_signal = number
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C stops at once

    def _save_last(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.folder.last, weights_only=False)
        self.saved_at = time.monotonic()
