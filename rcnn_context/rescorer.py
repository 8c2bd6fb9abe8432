"""The interface of all rescorers, and how one is stored."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Self, get_type_hints

import numpy as np
import torch

from espalier.records import Candidates


@dataclass(frozen=True)
class Rescorer:
    """Made by its class's `fit(candidates, matches, **settings)`, from pictures that the detector has not seen."""

    def __call__(self, found: Candidates) -> np.ndarray:
        """A new score from 0 to 1 for each candidate, or -inf to drop it."""
        raise NotImplementedError

    def as_plain(self) -> dict[str, Any]:
        return _as_plain(self)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        return _from_plain(cls, plain)


def _as_plain(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _as_plain(getattr(value, field.name)) for field in fields(value)}
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def _from_plain(kind: Any, plain: Any) -> Any:
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: _from_plain(hint, plain[name]) for name, hint in get_type_hints(kind).items()})
    return plain.numpy().copy() if isinstance(plain, torch.Tensor) else plain
