"""When checkpoints are written."""

import math
from pathlib import Path
from typing import cast

from pydantic import PositiveFloat, validate_call
from pytorch_lightning import Callback, LightningModule, Trainer

from espalier.checkpoints.run_folder import RunFolder
from espalier.distributed import stopping
from espalier.method import Method


class Saving(Callback):
    """Writes `best.ckpt` when `val/score` rises, and `last.ckpt` after each validation, by the clock, and on a stop.

    Lightning's own callback refreshes `last.ckpt` only with a new best, and its SIGTERM handler saves nothing.
    """

    @validate_call
    def __init__(self, *, every_minutes: PositiveFloat) -> None:
        self.every_minutes = every_minutes
        self.best_score = -math.inf

    @property
    def state_key(self) -> str:
        """The key of our state in a checkpoint. Lightning's default is the class's name, which may change."""
        return "Saving"

    def state_dict(self) -> dict[str, float]:
        return {"best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, float]) -> None:
        self.best_score = state_dict["best_score"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._folder = RunFolder(Path(trainer.default_root_dir))
        self._first_step = trainer.global_step

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: object, batch_idx: int) -> None:
        # Without a step of progress first, a job with a short time limit would requeue for ever.
        has_progressed = trainer.global_step > self._first_step
        is_between_steps = batch_idx % trainer.accumulate_grad_batches == 0
        if has_progressed and is_between_steps:
            stopping.safe_point(lambda: self._save_last(trainer))

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # makes Lightning validate the final weights, wherever the interval falls

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        score = cast(Method, pl_module).evaluation.metrics["val/score"]
        with self._folder.saving_both():
            if score >= self.best_score:  # of two equal scores, the one that has trained longer wins
                self.best_score = score
                trainer.save_checkpoint(self._folder.best, weights_only=True)
            self._save_last(trainer)
        stopping.note_save()

    def _save_last(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self._folder.last, weights_only=False)
