"""The interface of all rescorers."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import numpy as np

from espalier.records import Candidates
from rcnn_context.state import State

DROPPED = -np.inf  # the new score of a candidate that is suppressed

type Cues = np.ndarray | None  # (M, K) what else is known of each candidate: see `Cued`


class Cued(NamedTuple):
    """Candidates with cues: further numbers about each, from other detectors or from the image."""

    candidates: Candidates
    cues: np.ndarray  # (M, K)

    @classmethod
    def plain(cls, candidates: Candidates) -> Cued:
        return cls(candidates, np.zeros((len(candidates.scores), 0), np.float32))

    def where(self, kept: np.ndarray) -> Cued:
        return Cued(self.candidates.where(kept), self.cues[kept])


class Rescorer:
    """Gives a detector's candidates new scores, in the light of the other candidates of their image.

    Each subclass has a class method `fit(candidates, matches, cues=None, **options)` with options of its own. The
    candidates should come from images that the detector has not trained on, and the matches from
    `espalier.metrics.voc.match`. A rescorer that learns from cues needs the same kinds of cue when it is called.
    """

    fit: ClassVar[Callable[..., Rescorer]]

    def __call__(self, candidates: Candidates, cues: Cues = None) -> np.ndarray:
        """(M,) A new score from 0 to 1 for each candidate, or -inf to drop it."""
        raise NotImplementedError

    def state_dict(self) -> State:
        """Tensors and plain data, which `torch.load(..., weights_only=True)` can read."""
        raise NotImplementedError

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        raise NotImplementedError
