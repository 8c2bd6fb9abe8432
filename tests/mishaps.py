"""Callbacks that a test adds to a run in another process, so that something happens at a known step."""

import os
import time
from pathlib import Path

from pytorch_lightning import Callback

from espalier.distributed import stopping


class Pause(Callback):
    """Makes the file `paused`, and waits for a signal. It lets a requeued job pass."""

    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.step and "SLURM_RESTART_COUNT" not in os.environ:
            Path("paused").touch()
            while not stopping.is_requested():
                time.sleep(0.05)


class FailInValidation(Callback):
    """On the last rank."""

    def __init__(self, step):
        self.step = step

    def on_validation_batch_start(self, trainer, *_):
        if trainer.global_step == self.step and trainer.global_rank == trainer.world_size - 1:
            raise MemoryError("A planted failure")


def planted(kind, step):
    """The words that add one to a run."""
    return [f"+callbacks.mishap._target_={__name__}.{kind.__name__}", f"+callbacks.mishap.step={step}"]
