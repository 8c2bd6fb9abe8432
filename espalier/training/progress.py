"""Progress bars that count optimiser steps over the whole run."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from espalier.io.console import progress


class Progress(Callback):
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.training = progress(None, "Training", total=trainer.max_steps, initial=trainer.global_step, unit="step")

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if (loss := trainer.callback_metrics.get("loss/total")) is not None:
            self.training.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        self.training.update(trainer.global_step - self.training.n)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.training.close()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.scoring = progress(None, "Validating", total=sum(trainer.num_val_batches), unit="batch")

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.scoring = progress(None, "Testing", total=sum(trainer.num_test_batches), unit="batch")

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self.scoring.update()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.scoring.close()

    on_test_batch_end = on_validation_batch_end
    on_test_end = on_validation_end
