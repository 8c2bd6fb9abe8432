"""The interface of all rescorers."""

from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

from espalier.records import Candidates
from rcnn_context.state import State

DROPPED = -np.inf  # the new score of a candidate that is suppressed


class Rescorer:
    """Gives a detector's candidates new scores, in the light of the other candidates of their image.

    Each subclass has a class method `fit(candidates, matches, **options)` with options of its own. The candidates
    should come from images that the detector has not trained on, and the matches from `espalier.metrics.voc.match`.
    """

    fit: ClassVar[Callable[..., Rescorer]]

    def __call__(self, candidates: Candidates) -> np.ndarray:
        """(M,) A new score from 0 to 1 for each candidate, or -inf to drop it."""
        raise NotImplementedError

    def state_dict(self) -> State:
        """Tensors and plain data, which `torch.load(..., weights_only=True)` can read."""
        raise NotImplementedError

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        raise NotImplementedError
