"""The optimiser, and a schedule of learning rates that scales with the length of the run."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Protocol

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import nn, optim

from espalier.settings.validation import Fraction, Settings
from espalier.training.muon import Muon

MAX_WARMUP_SHARE = 0.1  # a warm-up or a burn-in takes at most this share of a run
GROWN_WARMUP_STEPS = 500  # the shortest warm-up for the higher rate of a grown batch
DROP_FACTOR = 0.1  # of the rate, at each of `drops_at`
ADAM_BETA_2 = 0.999
LAYER_GROUPS = 12  # as many as a small vision transformer has blocks


class _Batches(Protocol):
    batch_size: int
    batch_growth: float


class _Trainer(Protocol):
    """What the optimiser needs of Lightning's trainer."""

    max_steps: int
    gradient_clip_val: float | None
    datamodule: _Batches


class OptimizerSettings(Settings):
    """The settings under `model.optimizer`."""

    name: Literal["sgd", "adamw", "muon"]
    lr: PositiveFloat
    lr_batch_size: PositiveInt | None  # the batch that `lr` is stated for. With None, only a grown batch changes it
    small_batch_power: Fraction  # a smaller batch has the rate lr x (batch / lr_batch_size) ^ this
    momentum: Annotated[float, Field(ge=0, lt=1)]  # for Adam, this is beta 1
    weight_decay: NonNegativeFloat
    warmup_steps: NonNegativeInt
    warmup_power: PositiveFloat  # as in darknet, it is also the power of the polynomial decay
    decay: Literal["steps", "cosine", "polynomial"]
    drops_at: list[Fraction]  # the shares of the run at which the decay `steps` lowers the rate

    def peak_rate(self, batch_size: int, growth: float) -> float:
        """The learning rate at the end of the warm-up.

        With the batch, SGD's rate grows in proportion (Goyal et al., 2017), and Adam's with the square root (Malladi
        et al., 2022). If `lr_batch_size` is set, it decides instead.

        Args:
            batch_size: The images in a step, over all ranks.
            growth: The factor by which many devices have enlarged the recipe's batch.
        """
        if self.lr_batch_size:
            ratio = batch_size / self.lr_batch_size
            if ratio > 1:
                return self.lr * ratio
            return self.lr * ratio**self.small_batch_power
        if self.name == "sgd":
            return self.lr * growth
        return self.lr * math.sqrt(growth)

    def rate_factor(self, step: int, steps: int, growth: float = 1) -> float:
        """The share of the peak rate in force at `step`, counted from 0, in a run of `steps`."""
        warmup_steps = self._warmup_length(steps, growth)
        if step + 1 < warmup_steps:
            return float(((step + 1) / warmup_steps) ** self.warmup_power)
        if self.decay == "cosine":
            return float(1 + np.cos(np.pi * step / steps)) / 2
        if self.decay == "polynomial":
            return float((1 - step / steps) ** self.warmup_power)
        past_drops = [share for share in self.drops_at if step >= round(share * steps)]
        return DROP_FACTOR ** len(past_drops)

    def build(
        self, network: nn.Module, trainer: _Trainer, boosts: Mapping[nn.Parameter, float] | None = None
    ) -> OptimizerLRSchedulerConfig:
        """The optimiser and its schedule, as `configure_optimizers` returns them.

        Args:
            network: Its frozen parameters are left out. Biases and normalisation get no weight decay.
            trainer: Knows the length of the run and the size of a batch.
            boosts: A factor on the learning rate, for some of the parameters.
        """
        growth = trainer.datamodule.batch_growth
        lr = self.peak_rate(trainer.datamodule.batch_size, growth)
        groups = self._parameter_groups(network, lr, boosts or {})
        fused = not trainer.gradient_clip_val  # in mixed precision, Lightning refuses to clip for a fused optimiser
        optimizer: optim.Optimizer
        if self.name == "sgd":
            optimizer = optim.SGD(groups, lr, momentum=self.momentum, fused=fused)
            _zero_momentum(optimizer)
        elif self.name == "muon":
            optimizer = Muon(groups, lr, betas=(self.momentum, ADAM_BETA_2))
        else:
            optimizer = optim.AdamW(groups, lr, betas=(self.momentum, ADAM_BETA_2), fused=fused)

        def factor_at(step: int) -> float:
            return self.rate_factor(step, trainer.max_steps, growth)

        scheduler = optim.lr_scheduler.LambdaLR(optimizer, factor_at)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def _warmup_length(self, steps: int, growth: float) -> float:
        warmup_steps = self.warmup_steps
        if growth > 1:
            warmup_steps = max(warmup_steps, GROWN_WARMUP_STEPS)
        return min(warmup_steps, MAX_WARMUP_SHARE * steps)

    def _parameter_groups(
        self, network: nn.Module, lr: float, boosts: Mapping[nn.Parameter, float]
    ) -> list[dict[str, Any]]:
        """In the order of their first parameters. A checkpoint's optimiser state depends on that order."""
        members: dict[tuple[float, bool], list[nn.Parameter]] = defaultdict(list)
        for name, parameter in network.named_parameters():
            if parameter.requires_grad:
                boost = boosts.get(parameter, 1)
                has_decay = parameter.ndim > 1 and not name.endswith("bias")
                members[boost, has_decay].append(parameter)
        return [
            {"params": parameters, "lr": lr * boost, "weight_decay": self.weight_decay if has_decay else 0.0}
            for (boost, has_decay), parameters in members.items()
        ]


def layer_rates(network: nn.Module, rate: float, decay: float) -> dict[nn.Parameter, float]:
    """Factors on the learning rate: `rate` for a network's last layers, and less by `decay` for each group before."""
    parameters = list(network.parameters())
    groups_from_the_end = [LAYER_GROUPS * index // len(parameters) for index in range(len(parameters))]
    return {weight: rate * decay**group for weight, group in zip(parameters[::-1], groups_from_the_end, strict=True)}


def _zero_momentum(optimizer: optim.SGD) -> None:
    """Fused SGD leaves its momentum for the first step to fill. In float16 the scaler usually skips that step."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
