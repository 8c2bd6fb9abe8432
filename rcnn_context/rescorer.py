"""The interface of all rescorers, and how one is stored."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Self, get_type_hints

import numpy as np
import torch

from espalier.records import Candidates


@dataclass(frozen=True)
class Rescorer:
    """Made by its class's `fit(candidates, matches, **settings)`, from images that the detector has not seen."""

    def __call__(self, found: Candidates) -> np.ndarray:
        """A new score from 0 to 1 for each candidate, or -inf to drop it."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return _to_state(self)

    @classmethod
    def from_state_dict(cls, plain: dict[str, Any]) -> Self:
        return _from_state(cls, plain)


def _to_state(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _to_state(getattr(value, field.name)) for field in fields(value)}
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def _from_state(kind: Any, plain: Any) -> Any:
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: _from_state(hint, plain[name]) for name, hint in get_type_hints(kind).items()})
    return plain.numpy().copy() if isinstance(plain, torch.Tensor) else plain
