"""The base of each method's LightningModule: what the commands rely on."""

from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from espalier.checkpoints import Checkpoint, header
from espalier.components import Config
from espalier.datamodule import Split
from espalier.errors import UserError
from espalier.hardware import PRECISIONS
from espalier.report.sections import Evaluation


class Method(LightningModule):
    """A method is made in two moves, so that a checkpoint can stand in for the data.

    `survey` draws a blueprint from the data (plain data: tree, class names). `assemble` makes networks from that.
    """

    run_config: Config
    blueprint: dict[str, Any]
    evaluation: Evaluation  # the latest. Its `val/score` picks the best checkpoint

    def __init__(self) -> None:
        super().__init__()
        self._loss_sums: dict[str, Tensor] = {}
        self._loss_count = 0
        self._predictions: dict[Any, Any] = {}

    def survey(self, datamodule: Any) -> dict[str, Any]:
        raise NotImplementedError

    def assemble(self, datamodule: Any) -> None:
        """Make the networks from `blueprint` and `run_config`, with random weights."""
        raise NotImplementedError

    def load_pretrained(self) -> None:
        raise NotImplementedError

    def load_weights(self, checkpoint: Checkpoint) -> None:
        raise NotImplementedError

    def infer(self, batch: Any) -> dict[Any, Any]:
        """Predictions for an evaluation batch, by picture, on the CPU."""
        raise NotImplementedError

    def evaluate(self, split: Split, predictions: dict[Any, Any]) -> Evaluation:
        """Score the predictions of all ranks."""
        raise NotImplementedError

    @property
    def compute_dtype(self) -> torch.dtype:
        return PRECISIONS[str(self.trainer.precision)]

    def total_loss(self, terms: dict[str, Tensor]) -> Tensor:
        """Sum the terms, and keep each for the curves without waiting for the device."""
        total = torch.stack(list(terms.values())).sum()
        for name, value in (terms | {"total": total}).items():
            self._loss_sums[name] = self._loss_sums.get(name, 0) + value.detach()
        self._loss_count += 1
        return total

    def mean_losses(self, reset: bool) -> dict[str, float]:
        """This rank's loss terms since the last reset. Stops the run if one is not finite."""
        means = {name: total.item() / self._loss_count for name, total in self._loss_sums.items()}
        if not torch.tensor(list(means.values())).isfinite().all():
            terms = ", ".join(f"{name} {value:.4g}" for name, value in means.items())
            raise UserError(f"The loss is not finite at step {self.global_step} ({terms}). Lower the learning rate.")
        if reset:
            self._loss_sums, self._loss_count = {}, 0
        return means

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._predictions |= self.infer(batch)

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        self.evaluation = self.evaluate("val", self._pool_predictions())

    def on_test_epoch_end(self) -> None:
        self.evaluation = self.evaluate("test", self._pool_predictions())

    def _pool_predictions(self) -> dict[Any, Any]:
        shares: list[Any] = [self._predictions] * self.trainer.world_size
        if self.trainer.world_size > 1:
            torch.distributed.all_gather_object(shares, self._predictions)
        self._predictions = {}
        return dict(sorted((item for share in shares for item in share.items()), key=lambda item: item[0]))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.mean_losses(reset=False)  # diverged weights must not replace good ones
        checkpoint |= header(self.run_config, self.blueprint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Lightning counts batches. How many make a step depends on the devices, which may have changed.
        batches = checkpoint["global_step"] * self.trainer.accumulate_grad_batches
        counters = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        for span in ("total", "current"):
            counters[span] = dict.fromkeys(counters[span], batches)
