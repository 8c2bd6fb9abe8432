"""The form in which fitted models lie in a checkpoint: tensors and plain data, under keys that never change."""

from typing import Any

import numpy as np
from torch import Tensor

State = dict[str, Any]


def to_array(stored: Tensor) -> np.ndarray:
    """A copy, because a checkpoint's tensors are mapped from its file."""
    return stored.numpy().copy()
