"""Progress bars that count optimiser steps over the whole run."""

from pytorch_lightning import Callback, LightningModule, Trainer

from espalier.io.console import progress


class Progress(Callback):
    """One bar for training, and one for each validation and for the test."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._training_bar = progress(
            None, "Training", total=trainer.max_steps, initial=trainer.global_step, unit="step"
        )

    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        loss = trainer.callback_metrics.get("loss/total")
        if loss is not None:
            self._training_bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        self._training_bar.total = trainer.max_steps  # `trainer.max_minutes` may change it
        new_steps = trainer.global_step - self._training_bar.n  # 0 while gradients are being accumulated
        self._training_bar.update(new_steps)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._training_bar.close()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._evaluation_bar = progress(None, "Validating", total=sum(trainer.num_val_batches), unit="batch")

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Not in `on_test_start`, where the stages run with bars of their own.
        self._evaluation_bar = progress(None, "Testing", total=sum(trainer.num_test_batches), unit="batch")

    def on_validation_batch_end(self, *_: object, **__: object) -> None:
        self._evaluation_bar.update()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._evaluation_bar.close()

    on_test_batch_end = on_validation_batch_end
    on_test_end = on_validation_end
