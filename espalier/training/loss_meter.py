"""The means of a run's loss terms, for the curves."""

import math

from torch import Tensor

from espalier.errors import UserError


class LossMeter:
    """The sums stay on the device, so a training step never waits for it."""

    def __init__(self) -> None:
        self._sums: dict[str, Tensor] = {}
        self._count = 0

    def add(self, terms: dict[str, Tensor]) -> None:
        for name, value in terms.items():
            self._sums[name] = self._sums.get(name, 0) + value.detach()
        self._count += 1

    def means(self, step: int) -> dict[str, float]:
        """This rank's terms since the last reset. Stops the run if one is not finite."""
        means = {name: total.item() / self._count for name, total in self._sums.items()}
        if not all(map(math.isfinite, means.values())):
            terms = ", ".join(f"{name} {value:.4g}" for name, value in means.items())
            raise UserError(f"The loss is not finite at step {step} ({terms}). Lower the learning rate.")
        return means

    def reset(self) -> None:
        self._sums = {}
        self._count = 0
