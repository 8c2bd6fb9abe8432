"""What a method may ask of the run that it is part of."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from espalier.backbones.factory import BackboneFactory
from espalier.io.cache import Cache
from espalier.settings.components import Config
from espalier.settings.run import RunSettings


class CustomLoss(Protocol):
    """What `model.custom_loss` builds."""

    def __call__(self, terms: dict[str, Tensor], outputs: Any, targets: Any) -> dict[str, Tensor]:
        """The terms to train on, by name. Their sum is minimised, and each gets a curve in the report.

        Args:
            terms: The method's own terms, each a scalar.
            outputs: What the network made of the batch. `docs/extending.md` has the shapes for each method.
            targets: The ground truth of the batch.
        """


@dataclass(frozen=True)
class RunContext:
    settings: RunSettings
    cache: Cache
    build_backbone: BackboneFactory
    custom_loss: CustomLoss | None
    data_root: Path | None
    config: Config  # the whole of it, for the checkpoints' record. Methods take their settings as arguments

    @property
    def seed(self) -> int:
        return self.settings.seed
