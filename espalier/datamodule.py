"""What the frame and the methods may ask of a datamodule."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytorch_lightning import LightningDataModule, Trainer

from espalier.pictures import Fit
from espalier.records import Splits

Split = Literal["val", "test"]


class DataModule(LightningDataModule):
    """Reads its records when built.

    The training loader spans the whole run, from the trainer's current step on. There is no epoch boundary at which
    a resumed run could go wrong. Evaluation loaders share the pictures out between the ranks.
    """

    trainer: Trainer
    batch_size: int  # pictures in an optimiser step, over all ranks
    steps_per_epoch: int

    def describe(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class DetectionData:
    """The records of joint training."""

    boxes: Splits
    labels: Splits  # each picture has one label; those for validation and test may have boxes too
    classes: tuple[str, ...]  # what the class indices of a batch refer to
    tree_file: Path | None  # a hierarchy that came with the data
    train_size: int  # the typical side of a training input
    size: int  # the side of an input for evaluation and prediction
    fit: Fit
