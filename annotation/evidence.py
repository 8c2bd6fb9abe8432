"""From images' features to all that completion needs to know of them."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from annotation.completion import Evidence
from annotation.fitted import FittedCompletion
from annotation.taggers.heads import Head
from annotation.taggers.kernel_head import ROWS_AT_ONCE, without_own_tags

SAME_PHOTO = 0.999  # the cosine from which an image is one of the bank's, whatever has become of its metadata


@dataclass(frozen=True)
class Sight:
    """What the network makes of Q images, before any of their tags is given."""

    head: Head
    fitted: FittedCompletion
    embeddings: Tensor  # (Q, d)
    scores: Tensor  # (Q, T)
    identities: Tensor | None  # (Q,) see `Evidence`

    @classmethod
    def of(cls, head: Head, fitted: FittedCompletion, features: Tensor, identities: Tensor | None = None) -> Sight:
        embeddings = head.embed(features)
        chunks = map(head.unconditioned, features.split(ROWS_AT_ONCE), embeddings.split(ROWS_AT_ONCE), strict=True)
        return cls(head, fitted, embeddings, torch.cat(list(chunks)), identities)

    def as_if_untrained_on(self) -> Sight:
        """A training image is scored as if it had been left out. Else the head would repeat its tags, gaps and all."""
        kernel_head, bank = self.fitted.kernel_head, self.fitted.bank
        if kernel_head is None or kernel_head.leverages is None:
            return self
        nearest, similarities = (torch.from_numpy(column[:, 0]) for column in bank.nearest(self.embeddings, 1))
        is_own = similarities > SAME_PHOTO
        rows = nearest[is_own]
        own_tags = torch.from_numpy(bank.tags[rows.numpy()].toarray())

        scores = self.scores.clone()
        scores[is_own] = without_own_tags(scores[is_own], own_tags, kernel_head.leverages[rows])
        return replace(self, scores=scores, identities=bank.identities[nearest].where(is_own, -1))

    def take(self, rows: list[int]) -> Sight:
        identities = None if self.identities is None else self.identities[rows]
        return replace(self, embeddings=self.embeddings[rows], scores=self.scores[rows], identities=identities)

    def evidence(self, given: np.ndarray, region_tags: np.ndarray | None) -> Evidence:
        network = self.head.conditioned(self.scores, torch.from_numpy(given)).numpy()
        implications = self.fitted.implications
        log_lifts = implications.log_lifts(given) if implications else None
        return Evidence(self.embeddings, network, given, region_tags, self.identities, log_lifts)
