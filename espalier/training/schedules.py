"""Learning rates that scale with the length of the run."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn, optim

from espalier.settings.validation import Fraction, Settings

LONGEST_OPENING = 0.1  # a warm-up or a burn-in takes at most this share of a run
GROWN_WARMUP_STEPS = 500  # at least, for the higher rate of a grown batch


class OptimizerSettings(Settings):
    name: Literal["sgd", "adamw"]
    lr: PositiveFloat
    lr_batch_size: PositiveInt | None
    small_batch_power: Fraction
    momentum: Annotated[float, Field(ge=0, lt=1)]
    weight_decay: NonNegativeFloat
    warmup_steps: NonNegativeInt
    warmup_power: PositiveFloat
    decay: Literal["steps", "cosine", "polynomial"]
    drops_at: list[Fraction]

    def peak_rate(self, batch_size: int, growth: float) -> float:
        """`growth` is the factor by which many devices have enlarged the recipe's batch.

        SGD's rate grows in proportion (Goyal et al., 2017), and Adam's with the square root (Malladi et al., 2022).
        """
        if self.lr_batch_size:
            ratio = batch_size / self.lr_batch_size
            return self.lr * (ratio if ratio > 1 else ratio**self.small_batch_power)
        return self.lr * (growth if self.name == "sgd" else math.sqrt(growth))

    def rate_factor(self, step: int, steps: int, growth: float = 1) -> float:
        """The share of the peak rate in force at `step`, counted from 0, in a run of `steps`."""
        warmup_steps = max(self.warmup_steps, GROWN_WARMUP_STEPS) if growth > 1 else self.warmup_steps
        warmup = min(warmup_steps, LONGEST_OPENING * steps)
        if step + 1 < warmup:
            return float(((step + 1) / warmup) ** self.warmup_power)
        if self.decay == "cosine":
            return float(1 + np.cos(np.pi * step / steps)) / 2
        if self.decay == "polynomial":
            return float((1 - step / steps) ** self.warmup_power)
        return 0.1 ** sum(step >= round(share * steps) for share in self.drops_at)

    def build(self, network: nn.Module, trainer: Any, boosts: Mapping[nn.Parameter, float] | None = None) -> Any:
        """What `configure_optimizers` returns. `boosts` multiplies the rate of some parameters.

        Weight decay spares biases and normalisation.
        """
        growth = trainer.datamodule.batch_growth
        lr = self.peak_rate(trainer.datamodule.batch_size, growth)
        alike = defaultdict(list)
        for name, value in network.named_parameters():
            if value.requires_grad:
                alike[(boosts or {}).get(value, 1), value.ndim > 1 and not name.endswith("bias")].append(value)
        groups = [
            {"params": values, "lr": lr * boost, "weight_decay": self.weight_decay * decays}
            for (boost, decays), values in alike.items()
        ]
        fused = not trainer.gradient_clip_val  # in mixed precision, Lightning refuses to clip for a fused optimiser
        optimizer: optim.Optimizer
        if self.name == "sgd":
            optimizer = optim.SGD(groups, lr, self.momentum, fused=fused)
            _start_at_rest(optimizer)
        else:
            optimizer = optim.AdamW(groups, lr, (self.momentum, 0.999), fused=fused)
        schedule = optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self.rate_factor(step, trainer.max_steps, growth)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def _start_at_rest(optimizer: optim.SGD) -> None:
    """Fused SGD leaves its momentum for the first step to fill. In float16 the scaler usually skips that step."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
