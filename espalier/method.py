"""The base of each method's LightningModule: what the commands rely on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from espalier.backbones.base import Backbone
from espalier.checkpoints.checkpoint import Checkpoint, amend_checkpoint, header
from espalier.checkpoints.run_folder import RunFolder
from espalier.distributed import stopping
from espalier.distributed.devices import PRECISIONS
from espalier.distributed.ranks import gather
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.io.console import say
from espalier.loading.cache_room import CachedArray, check_room
from espalier.loading.data_sets import Split
from espalier.report.sections import Evaluation
from espalier.settings.components import Config, build
from espalier.stages import journalled


class Method(LightningModule):
    """A method is made in two moves, so that a checkpoint can stand in for the data.

    `survey` draws a spec from the data (plain data: tree, class names). `assemble` makes networks from that.
    """

    trainer: Any
    run_config: Config
    spec: dict[str, Any]
    takes_steps = True  # of gradient training
    is_scoring_own_validation = False  # `eval split=val` has put the run's validation images in the test split
    evaluation: Evaluation  # the latest. Its `val/score` picks the best checkpoint

    def __init__(self) -> None:
        super().__init__()
        self.results: dict[str, Any] = {}  # of the finished stages
        self._loss_sums: dict[str, Tensor] = {}
        self._loss_count = 0
        self._room_is_checked = False
        self._predictions: dict[Any, Any] = {}

    def survey(self, datamodule: Any) -> dict[str, Any]:
        raise NotImplementedError

    def assemble(self, datamodule: Any) -> None:
        """Make the networks from `spec` and `run_config`, with random weights."""
        raise NotImplementedError

    def fetch(self) -> None:
        """Download what a run would need, without any data."""
        if "backbone" in self.run_config:
            build(self.run_config["backbone"], "backbone").load_pretrained(self.cache)

    def load_pretrained(self) -> None:
        """Start a new run's network from `backbone.weights`."""

    def load_weights(self, checkpoint: Checkpoint) -> None:
        """Fill the networks, if the method has any."""

    def start_from(self, checkpoint: Checkpoint) -> None:
        """Take what fits from `init_from`."""
        self.load_weights(checkpoint)

    def prepare_inference(self) -> None:
        """Make what `infer` and the stages need from the present weights."""

    def cached_arrays(self) -> list[CachedArray]:
        """What the method will keep in the cache for each image. It is asked after `prepare_inference`."""
        return []

    def stages(self) -> dict[str, Callable[[], Any]]:
        """Work that follows gradient training, in order. Every rank calls each, and may use `stages.shared_map`.

        A stage returns tensors and plain data. They go into `results` and the checkpoints, so it is never redone.
        """
        return {}

    def cross_validated(self) -> Evaluation | None:
        """The validation metrics of a method that fits something on its validation images, and so cannot score them."""
        return None

    def infer(self, batch: Any) -> dict[Any, Any]:
        """Predictions for an evaluation batch, by image, on the CPU."""
        raise NotImplementedError

    def evaluate(self, split: Split, predictions: dict[Any, Any]) -> Evaluation:
        """Score the predictions of all ranks."""
        raise NotImplementedError

    @property
    def compute_dtype(self) -> torch.dtype:
        return PRECISIONS[str(self.trainer.precision)]

    @property
    def cache(self) -> Cache:
        return Cache(self.run_config["cache"]["dir"])

    def on_fit_start(self) -> None:
        self.prepare_inference()
        self._check_cache_room()

    def _check_cache_room(self) -> None:
        """Once, before the first step or stage. Every rank does it, so that all stop together."""
        if not self._room_is_checked:
            say(check_room(self.cache, self.cached_arrays(), self.trainer.datamodule.used_records()))
            gather(None)  # no rank fills the cache while another still looks at it
            self._room_is_checked = True

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Dropout follows from the step, like the data, so that a resumed run repeats an unbroken one.
        seed = np.random.SeedSequence([self.run_config["seed"], batch_idx, self.global_rank]).generate_state(1)
        torch.manual_seed(int(seed[0]))

    def on_train_start(self) -> None:
        if self.run_config["trainer"]["compile"]:
            for module in self.modules():
                if isinstance(module, Backbone) and any(weight.requires_grad for weight in module.parameters()):
                    module.compile(dynamic=True)  # one graph for all input sizes
        if self.run_config["trainer"]["freeze_batch_norm"]:  # Lightning restores each module's mode after validation
            for module in self.modules():
                if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                    module.eval()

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

    def on_validation_start(self) -> None:
        if self.trainer.world_size > 1:  # each rank has batch norm statistics of its own; the first's are saved
            for name, statistic in self.named_buffers():
                if ".running_" in name:
                    torch.distributed.broadcast(statistic, src=0)
        with torch.no_grad():
            self.prepare_inference()

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        with torch.autocast(self.device.type, enabled=False):  # `prepare_inference` has cast what may be cast
            self.keep(self.infer(batch))

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if not stopping.is_asked():  # ranks have batches of their own here, so they can agree to stop only at the end
            Method.validation_step(self, batch, batch_idx)

    def keep(self, predictions: dict[Any, Any]) -> None:
        self._predictions |= predictions

    def on_test_start(self) -> None:
        """The stages run here: the best weights are on the device, and all ranks are up even if fitting was over."""
        self.prepare_inference()
        self._check_cache_room()
        folder = RunFolder(Path(self.trainer.default_root_dir))
        if left := {name: stage for name, stage in self.stages().items() if name not in self.results}:
            self._store_results(folder, only_if_new=True)
        for name, stage in left.items():
            with journalled(folder.journal(name), self.trainer.datamodule.digest()):
                result = stage()
            self.results[name] = gather(result if self.trainer.is_global_zero else None)[0]
            self._store_results(folder)
            if self.trainer.is_global_zero:
                folder.journal(name).unlink(missing_ok=True)
            stopping.safe_point()

    def _store_results(self, folder: RunFolder, only_if_new: bool = False) -> None:
        """`last.ckpt` comes last, because it is the one that a resumed run believes."""
        if self.trainer.is_global_zero and not (only_if_new and folder.last.exists()):
            weights = None if folder.last.exists() else self.state_dict()
            with folder.saving_both():
                for path in (folder.best, folder.last):
                    amend_checkpoint(path, self._header(), weights)

    def _header(self) -> dict[str, Any]:
        return header(self.run_config, self.spec, self.results, self.trainer.datamodule.facts())

    def on_validation_epoch_end(self) -> None:
        self.evaluation = self._evaluated("val")

    def on_test_epoch_end(self) -> None:
        stopping.safe_point()
        self.evaluation = self._evaluated("test")

    def _evaluated(self, split: Split) -> Evaluation:
        evaluation = self.evaluate(split, self._pool_predictions())
        return evaluation.with_caveats(split, self.trainer.datamodule.splitter.caveats(split))

    def _pool_predictions(self) -> dict[Any, Any]:
        shares, self._predictions = gather(self._predictions), {}
        return dict(sorted((item for share in shares for item in share.items()), key=lambda item: item[0]))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.mean_losses(reset=False)  # diverged weights must not replace good ones
        if not torch.stack([weight.detach().sum() for weight in self.parameters()]).isfinite().all():
            raise UserError(f"The weights are not finite at step {self.global_step}. Lower the learning rate.")
        checkpoint |= self._header()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Lightning counts batches. How many make a step depends on the devices, which may have changed.
        batches = checkpoint["global_step"] * self.trainer.accumulate_grad_batches
        counters = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        for span in ("total", "current"):
            counters[span] = dict.fromkeys(counters[span], batches)
