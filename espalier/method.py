"""The base class of every method's LightningModule."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import Dataset

from espalier.backbones.base import Backbone
from espalier.checkpoints.checkpoint import Checkpoint, amend_checkpoint, header
from espalier.checkpoints.run_folder import RunFolder
from espalier.checkpoints.spec import Spec
from espalier.checkpoints.stage_files import read_progress, write_progress
from espalier.diagnosis.held_out import HeldOut
from espalier.distributed import stopping
from espalier.distributed.devices import PRECISIONS
from espalier.distributed.ranks import gather
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.io.console import say
from espalier.loading.cache_room import CachedArray, check_room
from espalier.loading.data_sets import Split
from espalier.loading.inputs import BatchInputs
from espalier.records import Records
from espalier.report.sections import Evaluation
from espalier.settings.validation import AddedClasses
from espalier.stages import StageState, running_stage
from espalier.training.context import RunContext
from espalier.training.loss_meter import LossMeter

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


class Method(LightningModule):
    """A way to learn from labelled images. Its constructor takes the settings under `model`.

    A method is made in two moves, so that a checkpoint can stand in for the data. `survey` draws a model spec from
    the data, such as the class names. `assemble` then makes the networks from that spec.

    A run goes on with gradient training (Lightning's `training_step`), then the `stages`, and last `infer` and
    `evaluate` on the test images.
    """

    takes_steps = True  # of gradient training
    scoring_cost = 1.0  # about how many images could be trained on while one is scored, for `trainer.max_minutes`
    spec_type: type[Spec] | None = None  # without one, the spec is a dict of plain data

    trainer: Any
    context: RunContext  # from `espalier.training.wiring.build_method`
    spec: Any
    evaluation: Evaluation  # the latest. Its `val/score` picks the best checkpoint
    checks_labels = False  # then a test ends with `held_out` in place of `evaluation`
    held_out: list[HeldOut]

    def __init__(self) -> None:
        super().__init__()
        self.results: dict[str, Any] = {}  # of the finished stages, by their names. Checkpoints store them
        self.losses = LossMeter()
        self._room_is_checked = False
        self._predictions: dict[Any, Any] = {}

    # What a method writes.

    def survey(self, datamodule: Any) -> Spec | dict[str, Any]:
        """Draw the model spec from the data. It is stored in the checkpoints."""
        raise NotImplementedError

    def assemble(self, datamodule: Any) -> None:
        """Make the networks from `self.spec`, with random weights. `self.context.build_backbone()` gives a backbone."""
        raise NotImplementedError

    def infer(self, batch: Any) -> dict[Any, Any]:
        """The predictions for an evaluation batch, on the CPU, under keys that tell the images apart."""
        raise NotImplementedError

    def evaluate(self, split: Split, predictions: dict[Any, Any]) -> Evaluation:
        """Score what `infer` gave on all ranks, which comes sorted by key."""
        raise NotImplementedError

    # What a method may write.

    def stages(self) -> dict[str, Callable[[], Any]]:
        """Work that follows gradient training, in order. Every rank calls each, and may use `stages.shared_map`.

        A stage returns tensors and plain data. They go into `results` and the checkpoints, so it is never redone.
        """
        return {}

    def fetch(self) -> None:
        """Download what a run would need, without any data."""
        if self.context.build_backbone.config:
            self.context.build_backbone().load_pretrained(self.cache)

    def load_pretrained(self) -> None:
        """Start a new run's backbone from `backbone.weights`."""
        for module in self.modules():
            if isinstance(module, Backbone):
                module.load_pretrained(self.cache)

    def load_weights(self, checkpoint: Checkpoint) -> None:
        """Fill the networks from one of this method's checkpoints."""
        checkpoint.load_into(self, prefix="")

    def start_from(self, checkpoint: Checkpoint) -> None:
        """Take what fits from the checkpoint that `init_from` names."""
        self.load_weights(checkpoint)

    def add_classes(self, classes: AddedClasses) -> None:
        """Take the setting `add_classes` of `eval`. It is called before `assemble`."""
        raise UserError("add_classes would have no effect: only a YOLO9000 detector finds classes from their names.")

    def prepare_inference(self) -> None:
        """Make what `infer` and the stages need from the present weights."""

    def cached_arrays(self) -> list[CachedArray]:
        """What the method will keep in the cache for each image. It is asked after `prepare_inference`."""
        return []

    def inputs_for_batches(self) -> BatchInputs:
        """The form of the images in the batches of joint training."""
        return BatchInputs(self.trainer.datamodule.data.size)

    def batches(self, records: Records) -> Dataset:
        """The batches of these images, for a datamodule that leaves their form to the method (`BoxDataModule`)."""
        raise NotImplementedError

    def cross_validated(self) -> Evaluation | None:
        """The validation metrics of a method that fits something on its validation images, and so cannot score them."""
        return None

    def held_out_predictions(self, predictions: dict[Any, Any]) -> list[HeldOut]:
        """What `infer` gave for the test images, in the forms that `espalier check ckpt=` finds label issues in."""
        raise UserError(f"{type(self).__name__} cannot check labels. It would need a held_out_predictions method.")

    # What a method may use.

    @property
    def compute_dtype(self) -> torch.dtype:
        return PRECISIONS[str(self.trainer.precision)]

    @property
    def cache(self) -> Cache:
        return self.context.cache

    @property
    def is_scoring_own_validation(self) -> bool:
        """Whether `eval split=val` has put the run's own validation images into the test split."""
        return self.trainer.datamodule.splitter.is_own_validation

    @property
    def has_own_training_images(self) -> bool:
        """Whether the training split is what the weights have learnt from. Under `eval` it need not be."""
        return "train" in self.trainer.datamodule.splitter.used_splits

    def total_loss(self, terms: dict[str, Tensor], outputs: object = None, targets: object = None) -> Tensor:
        """What `training_step` returns: the sum of the terms. `outputs` and `targets` are for `model.custom_loss`."""
        if custom_loss := self.context.custom_loss:
            terms = custom_loss(dict(terms), outputs, targets)
            if not (isinstance(terms, dict) and terms and all(map(_is_scalar, terms.values()))):
                raise UserError("model.custom_loss should return a dict of scalar tensors, like the terms it is given.")
        total = torch.stack(list(terms.values())).sum()
        self.losses.add(terms | {"total": total})
        return total

    def keep(self, predictions: dict[Any, Any]) -> None:
        """Hold predictions for `evaluate`. Only a method with its own `validation_step` calls this."""
        self._predictions |= predictions

    # How a run drives a method.

    def set_up(self, datamodule: Any, checkpoint: Checkpoint | None = None) -> None:
        """Make the networks: those of `checkpoint`, or else new ones for the data, with random weights."""
        if checkpoint is None:
            self.spec = self.survey(datamodule)
            self.assemble(datamodule)
            return
        self.set_up_like(datamodule, checkpoint)
        self.load_weights(checkpoint)
        self.results = dict(checkpoint.results)

    def set_up_like(self, datamodule: Any, checkpoint: Checkpoint) -> None:
        """Make the networks of `checkpoint`, but with random weights."""
        self.spec = self.spec_type.from_state_dict(checkpoint.spec) if self.spec_type else checkpoint.spec
        self.assemble(datamodule)

    def on_fit_start(self) -> None:
        self.prepare_inference()
        self._check_cache_room()

    def on_train_start(self) -> None:
        settings = self.context.settings.trainer
        for module in self.modules():
            is_trained = isinstance(module, Backbone) and any(weight.requires_grad for weight in module.parameters())
            if settings.compile and is_trained:
                module.compile(dynamic=True)  # one graph for all input sizes
            if settings.freeze_batch_norm and isinstance(module, _BATCH_NORMS):
                module.eval()  # Lightning restores each module's mode after validation
        if isinstance(self.context.custom_loss, nn.Module):
            self.context.custom_loss.to(self.device)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Dropout follows from the step, like the data, so that a resumed run repeats an unbroken one.
        seed = np.random.SeedSequence([self.context.seed, batch_idx, self.global_rank]).generate_state(1)
        torch.manual_seed(int(seed[0]))

    def on_validation_start(self) -> None:
        if self.trainer.world_size > 1:  # each rank has batch norm statistics of its own; the first's are saved
            for name, statistic in self.named_buffers():
                if ".running_" in name:
                    torch.distributed.broadcast(statistic, src=0)
        with torch.no_grad():
            self.prepare_inference()

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._infer_and_keep(batch)

    def on_validation_epoch_end(self) -> None:
        self.evaluation = self._evaluated("val")

    def on_test_start(self) -> None:
        """The stages run here: the best weights are on the device, and all ranks are up even if fitting was over."""
        self.prepare_inference()
        self._check_cache_room()
        folder = RunFolder(Path(self.trainer.default_root_dir))
        unfinished = {name: stage for name, stage in self.stages().items() if name not in self.results}
        if unfinished and not folder.last.exists():
            self._store_results(folder)
        for name, stage in unfinished.items():
            self._run_stage(name, stage, folder)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        # Ranks have batches of their own here, so they can agree to stop only at the end.
        if not stopping.is_requested():
            self._infer_and_keep(batch)

    def on_test_epoch_end(self) -> None:
        stopping.safe_point()
        if self.checks_labels:
            self.held_out = self.held_out_predictions(self._pooled_predictions())
        else:
            self.evaluation = self._evaluated("test")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.losses.means(self.global_step)  # stops a run that has diverged, before it replaces good weights
        if not torch.stack([weight.detach().sum() for weight in self.parameters()]).isfinite().all():
            raise UserError(f"The weights are not finite at step {self.global_step}. Lower the learning rate.")
        checkpoint |= self._header()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Lightning counts batches. How many make a step depends on the devices, which may have changed.
        batches = checkpoint["global_step"] * self.trainer.accumulate_grad_batches
        counters = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        for span in ("total", "current"):
            counters[span] = dict.fromkeys(counters[span], batches)

    def _check_cache_room(self) -> None:
        """Once, before the first step or stage. Every rank does it, so that all stop together."""
        if not self._room_is_checked:
            say(check_room(self.cache, self.cached_arrays(), self.trainer.datamodule.used_records()))
            gather(None)  # no rank fills the cache while another still looks at it
            self._room_is_checked = True

    def _infer_and_keep(self, batch: Any) -> None:
        with torch.autocast(self.device.type, enabled=False):  # `prepare_inference` has cast what may be cast
            self.keep(self.infer(batch))

    def _pooled_predictions(self) -> dict[Any, Any]:
        pooled = {key: value for share in gather(self._predictions) for key, value in share.items()}
        self._predictions = {}
        return {key: pooled[key] for key in sorted(pooled)}

    def _evaluated(self, split: Split) -> Evaluation:
        evaluation = self.evaluate(split, self._pooled_predictions())
        return evaluation.with_caveats(split, self.trainer.datamodule.splitter.caveats(split))

    def _run_stage(self, name: str, stage: Callable[[], Any], folder: RunFolder) -> None:
        is_first_rank = self.trainer.is_global_zero
        file = folder.stage_file(name)
        data_digest = self.trainer.datamodule.digest()
        progress = read_progress(file, data_digest)
        save = partial(write_progress, file, data_digest, progress) if is_first_rank else lambda: None
        with running_stage(StageState(progress, save)):
            result = stage()

        self.results[name] = gather(result if is_first_rank else None)[0]
        self._store_results(folder)
        if is_first_rank:
            file.unlink(missing_ok=True)
        stopping.safe_point()

    def _store_results(self, folder: RunFolder) -> None:
        """`last.ckpt` comes last, because it is the one that a resumed run believes."""
        if self.trainer.is_global_zero:
            weights = None if folder.last.exists() else self.state_dict()
            with folder.saving_both():
                for path in (folder.best, folder.last):
                    amend_checkpoint(path, self._header(), weights)

    def _header(self) -> dict[str, Any]:
        spec = self.spec.state_dict() if isinstance(self.spec, Spec) else self.spec
        return header(self.context.config, spec, self.results, self.trainer.datamodule.facts())


def _is_scalar(value: object) -> bool:
    return isinstance(value, Tensor) and value.ndim == 0
