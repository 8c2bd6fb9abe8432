"""What a run and its method may ask of a datamodule."""

import math
import os
import signal
import sys
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, cast

import cv2
from pytorch_lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader, Dataset

from espalier.distributed import cluster
from espalier.distributed.stopping import STOP_SIGNALS
from espalier.loading.batch_size import LoaderSettings, grown_batch_size
from espalier.loading.data_sets import BoxData
from espalier.loading.sampling import MixedStream, RunSampler
from espalier.loading.splitting import Splitter
from espalier.method import Method
from espalier.records import Records, Splits

MAX_WORKERS = 16
# Forked workers share the records and the imports, and are children of their rank. Python's default on Linux, a fork
# server, gives each a copy of everything, and outlives a killed rank. Other systems cannot fork safely.
WORKER_START = "fork" if sys.platform == "linux" else "spawn"


class DataModule(LightningDataModule):
    """Reads its records when built.

    The training loader spans the whole run, from the trainer's current step on. There is no epoch boundary at which
    a resumed run could go wrong. Evaluation loaders share the images out between the ranks.
    """

    trainer: Trainer
    base_batch_size: int  # what the recipe's learning rate and length are stated for
    batch_size: int  # images in an optimiser step, over all ranks
    batch_may_grow = False
    data: Any  # one of `espalier.loading.data_sets`
    workers: int | Literal["auto"]

    def __init__(self, splitter: Splitter) -> None:
        super().__init__()
        self.splitter = splitter
        cv2.setNumThreads(0)  # the cores belong to PyTorch and to the workers, which fork from this process

    @property
    def method(self) -> Method:
        """The method that is being trained or scored, which has a say in what a batch holds."""
        return cast(Method, self.trainer.lightning_module)

    def configure_loaders(self, settings: LoaderSettings) -> None:
        self.workers = settings.workers
        self.batch_may_grow = settings.batch_size == "auto"
        self.base_batch_size = settings.base_batch_size if settings.batch_size == "auto" else settings.batch_size
        self.batch_size = self.base_batch_size

    def grow_batch(self, ranks: int) -> None:
        if self.batch_may_grow:
            self.batch_size = grown_batch_size(self.base_batch_size, ranks, self.epoch_length)

    def keep_batch(self, earlier: int | None) -> None:
        """A resumed run keeps its batch, whatever its devices are now. None stands for the recipe's own."""
        self.batch_size = earlier or self.base_batch_size
        self.batch_may_grow = False

    @property
    def batch_growth(self) -> float:
        return self.batch_size / self.base_batch_size

    def facts(self) -> dict[str, Any]:
        """What a checkpoint records of the data."""
        return {"batch_size": self.batch_size, "splits": self.splitter.recorded.state_dict()}

    def describe(self) -> str:
        raise NotImplementedError

    @property
    def epoch_length(self) -> int:
        return len(self.data.splits.train)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.epoch_length / self.batch_size)

    def image_sets(self) -> dict[str, Splits]:
        """The fields of `data` whose images are read."""
        return {name: value for name, value in vars(self.data).items() if isinstance(value, Splits) and any(value)}

    def digest(self) -> str:
        """Of which images there are, in which order."""
        return " ".join(records.digest() for splits in self.image_sets().values() for records in splits)

    def used_records(self) -> list[Records]:
        """The splits whose images this command reads."""
        sets = self.image_sets().values()
        return [getattr(splits, name) for splits in sets for name in self.splitter.used_splits]

    def run_loader(self, batches: Dataset, stream: MixedStream, sizes: Sequence[int] = (0,)) -> DataLoader:
        """This rank's training batches for the rest of the run. `batches` maps a `BatchPlan` to a batch."""
        trainer = self.trainer
        sampler = RunSampler(
            stream,
            sizes,
            self.batch_size,
            steps=trainer.max_steps,
            first_step=trainer.global_step,
            passes=trainer.accumulate_grad_batches,
            rank=trainer.global_rank,
            ranks=trainer.world_size,
        )
        return self._loader(batches, sampler)

    def shared_loader(self, batches: Dataset, count: int, length: int, in_workers: bool = True) -> DataLoader:
        """This rank's share of `count` images. `batches` maps a range of at most `length` of them to a batch.

        Ranks share out whole batches, so an image has the same neighbours, and rounding, on any number of them.
        """
        ranges = [range(count)[start : start + length] for start in range(0, count, length)]
        # Lightning cannot run a rank with no batch. It repeats one; predictions are kept by image, so once.
        return self._loader(
            batches, ranges[self.trainer.global_rank :: self.trainer.world_size] or ranges[:1], in_workers
        )

    def _loader(self, batches: Dataset, sampler: RunSampler | list[range], in_workers: bool = True) -> DataLoader:
        workers = min(self._worker_count(), len(sampler)) if in_workers else 0
        return DataLoader(
            batches,
            None,
            sampler=sampler,
            num_workers=workers,
            collate_fn=_as_is,
            pin_memory=self.trainer.strategy.root_device.type == "cuda",
            worker_init_fn=partial(_start_worker, os.getpid()),
            multiprocessing_context=WORKER_START if workers else None,
        )

    @property
    def feeds_a_gpu(self) -> bool:
        """Then workers decode the images, and leave to the GPU what it does faster."""
        return self.trainer.strategy.root_device.type == "cuda"

    def _worker_count(self) -> int:
        if self.workers != "auto":
            return self.workers
        if not self.feeds_a_gpu:  # workers would only take cores from the network
            return 0
        spare_cores = cluster.cores_of_a_rank(self.trainer.num_devices) - 1
        return min(MAX_WORKERS, max(1, spare_cores))


def _start_worker(rank_pid: int, worker: int) -> None:
    """Ctrl-C and job schedulers signal every process. A worker that died would end the run before it has saved."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    # But a rank that exits, as after an error, sends its workers SIGTERM and waits for them.
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_exit_on_sigterm_from, args=(rank_pid,), daemon=True).start()
    else:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    cluster.die_with_parent(rank_pid)  # last, so that its thread blocks SIGTERM too


def _exit_on_sigterm_from(rank_pid: int) -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != rank_pid:
        pass
    os._exit(0)


def _as_is(batch: Any) -> Any:
    return batch


class BoxDataModule(DataModule):
    """Its method decides what a training batch is, with `Method.batches`. A test batch is a list of rows."""

    data: BoxData
    seed: int

    def train_dataloader(self) -> DataLoader:
        records = self.data.splits.train
        return self.run_loader(self.method.batches(records), MixedStream(len(records), 0, 0, self.seed))

    def val_dataloader(self) -> DataLoader:
        records = self.data.splits.val
        return self.shared_loader(self.method.batches(records), len(records), self.base_batch_size)

    def test_dataloader(self) -> DataLoader:
        return self.shared_loader(Rows(), len(self.data.splits.test), self.base_batch_size, in_workers=False)


class Rows(Dataset):
    """For a method that reads its evaluation images itself."""

    def __getitem__(self, rows: range) -> list[int]:
        return list(rows)
