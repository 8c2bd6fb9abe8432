"""When checkpoints are written."""

import math
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, validate_call
from pytorch_lightning import Callback, Trainer

from espalier.checkpoints.run_folder import RunFolder
from espalier.distributed import stopping


class Saving(Callback):
    """`last.ckpt` after each validation, by the clock, and when asked to stop; `best.ckpt` when `val/score` rises.

    Lightning's own callback refreshes `last.ckpt` only with a new best, and its SIGTERM handler saves nothing.
    """

    @validate_call
    def __init__(self, *, every_minutes: PositiveFloat) -> None:
        self.every_minutes = every_minutes
        self.best_score = -math.inf

    @property
    def state_key(self) -> str:
        """Under which checkpoints hold our state. Lightning's default is the class's name, which may change."""
        return "Saving"

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score = state_dict["best_score"]

    def on_train_start(self, trainer: Trainer, method: Any) -> None:
        self.folder = RunFolder(Path(trainer.default_root_dir))
        self.first_step = trainer.global_step

    def on_train_batch_start(self, trainer: Trainer, method: Any, batch: Any, batch_idx: int) -> None:
        has_moved = trainer.global_step > self.first_step  # or a job with a short time limit would requeue for ever
        if has_moved and batch_idx % trainer.accumulate_grad_batches == 0:
            stopping.safe_point(lambda: self._save_last(trainer))

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # makes Lightning validate the final weights, wherever the interval falls

    def on_validation_end(self, trainer: Trainer, method: Any) -> None:
        score = method.evaluation.metrics["val/score"]
        with self.folder.saving_both():
            if score >= self.best_score:  # of equals, the one that has trained longer
                self.best_score = score
                trainer.save_checkpoint(self.folder.best, weights_only=True)
            self._save_last(trainer)
        stopping.note_save()

    def _save_last(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.folder.last, weights_only=False)
