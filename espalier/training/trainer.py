"""A Lightning trainer from the settings under `trainer`."""

import inspect
import logging
import math
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import MixedPrecision, Precision
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from espalier.checkpoints.run_folder import RunFolder
from espalier.distributed import cluster
from espalier.distributed.devices import choose_accelerator, choose_precision, keep_float32_exact
from espalier.errors import UserError
from espalier.io.tensor_files import write_tensors
from espalier.settings.overrides import unknown_setting
from espalier.settings.run import TrainerSettings
from espalier.training.datamodule import DataModule
from espalier.training.launchers import launched_devices, lightning_environment
from espalier.training.progress import Progress

# The most images in one pass. With Darknet-19 at 608 pixels that is 3 GB on a CPU and 6 GB on a GPU in bf16.
DEVICE_BATCH = {"cpu": 8, "cuda": 32}
FEWEST_FOR_BATCH_NORM = 8  # darknet takes its statistics over so many images


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning stages checkpoints in the system's temp folder, from where a move need not be atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_tensors(Path(path), checkpoint)


def make_trainer(
    settings: TrainerSettings,
    folder: RunFolder,
    data: DataModule,
    callbacks: list[Callback],
    loggers: list[Logger],
    takes_steps: bool,
) -> Trainer:
    """A trainer that takes the whole run as one Lightning epoch (see `DataModule`)."""
    data.grow_batch(ranks=make_evaluator(settings, folder).world_size)
    steps = settings.steps(data.steps_per_epoch, data.batch_growth) if takes_steps else 0
    trainer = _trainer(settings, folder, max_steps=steps, callbacks=[Progress(), *callbacks], logger=loggers)
    if not steps:
        return trainer
    trainer.accumulate_grad_batches = _accumulation(settings, data.batch_size, trainer.world_size)
    steps_between_validations = min(steps, max(data.steps_per_epoch, math.ceil(steps / settings.validations)))
    trainer.val_check_interval = steps_between_validations * trainer.accumulate_grad_batches
    return trainer


def fit(trainer: Trainer, method: LightningModule, data: DataModule, resumed: Path | None) -> None:
    try:
        trainer.fit(method, datamodule=data, ckpt_path=resumed, weights_only=True)
    finally:
        # After an error in validation Lightning leaves the training workers alive, and Python would wait for them.
        trainer.fit_loop.teardown()


def sync_batch_norm(method: nn.Module, settings: TrainerSettings, trainer: Trainer, batch_size: int) -> None:
    """Where it is asked for, or where a GPU's pass is too small for statistics of its own."""
    is_on_gpus = trainer.strategy.root_device.type == "cuda"
    if trainer.world_size == 1 or settings.freeze_batch_norm or settings.sync_batchnorm is False:
        return
    if settings.sync_batchnorm and not is_on_gpus:
        raise UserError("trainer.sync_batchnorm=true needs GPUs: PyTorch cannot share these statistics between CPUs.")
    images_a_pass = batch_size // (trainer.world_size * trainer.accumulate_grad_batches)
    if settings.sync_batchnorm or (is_on_gpus and images_a_pass < FEWEST_FOR_BATCH_NORM):
        from timm.layers import convert_sync_batchnorm  # PyTorch's would drop the activations inside timm's layers

        convert_sync_batchnorm(method)


def make_evaluator(settings: TrainerSettings, folder: RunFolder) -> Trainer:
    return _trainer(settings, folder, callbacks=[Progress()], logger=False)


def _trainer(settings: TrainerSettings, folder: RunFolder, **ours: Any) -> Trainer:
    _silence_advice()
    theirs = _lightning_arguments(settings)
    accelerator = choose_accelerator(settings.accelerator)
    environment = lightning_environment(accelerator)
    theirs = theirs | launched_devices(environment, theirs["devices"], theirs["num_nodes"])
    several = theirs["devices"] != 1 or theirs["num_nodes"] != 1
    precision = choose_precision(settings.precision, accelerator)
    keep_float32_exact(precision)
    defaults: dict[str, Any] = {
        "accelerator": accelerator,
        # Ranks evaluate shares of unequal length, so a forward pass must not wait for the others.
        "strategy": DDPStrategy(broadcast_buffers=False, gradient_as_bucket_view=True) if several else "auto",
        "default_root_dir": folder.path,
        "plugins": [AtomicCheckpointIO(), environment, _precision_plugin(precision, accelerator)],
        "max_epochs": 1,
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    try:
        trainer = Trainer(**defaults | ours | theirs)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Check the trainer settings: {error}") from error
    if theirs["num_nodes"] > 1 and not (cluster.under_torchrun() or cluster.under_srun() or "NODE_RANK" in os.environ):
        raise UserError(f"trainer.num_nodes={theirs['num_nodes']} needs a launcher. Start it with srun or torchrun.")
    _leave_signals_to_us(trainer)
    if cluster.under_srun():  # Lightning would divide the cores that `srun` gave this rank once more
        threads = os.environ.setdefault("OMP_NUM_THREADS", str(cluster.cores_of_a_rank(trainer.num_devices)))
        torch.set_num_threads(int(threads))
    return trainer


def _lightning_arguments(settings: TrainerSettings) -> dict[str, Any]:
    """The settings that go to Lightning's `Trainer` as they are."""
    arguments = settings.model_extra or {}
    known = [*TrainerSettings.model_fields, *inspect.signature(Trainer).parameters]
    for name in arguments:
        if name in ("val_check_interval", "check_val_every_n_epoch", "limit_train_batches"):
            raise UserError(f"trainer.{name} is worked out for you. Set trainer.validations or trainer.max_steps.")
        if name not in known:
            raise UserError(unknown_setting(f"trainer.{name}", [f"trainer.{other}" for other in known]))
    return arguments


def _leave_signals_to_us(trainer: Trainer) -> None:
    """Lightning's SIGTERM handler talks to the other ranks from inside the handler, which can hang. See `stopping`.

    There is no public switch for it. `tests/espalier/test_private_apis.py` fails if this one stops working.
    """
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


def _precision_plugin(precision: str, accelerator: str) -> Precision:
    """Given only a name, Lightning would replace float16 on a CPU by bf16."""
    if precision == "16-mixed":
        return MixedPrecision("16-mixed", accelerator, torch.amp.GradScaler(accelerator))
    return MixedPrecision("bf16-mixed", accelerator) if precision == "bf16-mixed" else Precision()


def _accumulation(settings: TrainerSettings, batch_size: int, ranks: int) -> int:
    asked = settings.accumulate_grad_batches
    parts = ranks * (1 if asked == "auto" else asked)
    if batch_size % parts:
        raise UserError(f"data.batch_size is {batch_size}, which does not split into {parts} passes. Set a multiple.")
    if asked != "auto":
        return asked
    share, limit = batch_size // ranks, DEVICE_BATCH[choose_accelerator(settings.accelerator)]
    return next(passes for passes in range(1, share + 1) if share % passes == 0 and share // passes <= limit)


def _silence_advice() -> None:
    """Lightning's tips concern choices that we have made on purpose."""
    for package in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(package).setLevel(logging.WARNING)
        logging.getLogger(f"{package}.utilities.rank_zero").setLevel(logging.WARNING)
    for advice in (
        "does not have many workers",
        "smaller than the logging interval",
        "resuming from a checkpoint that ended before the epoch ended",
        r"module\(s\) in eval mode",
        "LeafSpec",
        "`broadcast_buffers` is deprecated",  # older PyTorch knows no other name
        "`srun` command is available",
        "across ranks is zero",
    ):
        warnings.filterwarnings("ignore", f".*({advice})")
