"""Scoring tags by their names, with SigLIP's embeddings of the photo and of a sentence for each tag.

A logistic regression turns the two embeddings' cosine into a probability. It is fitted on the tags that the library
has, so it also serves a tag that no photo has yet.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

from espalier.backbones.siglip import Siglip

SENTENCE = "a photo of {}."
COSINE_SCALE = 50  # brings the cosines' spread to about 1
MOST_PAIRS = 400_000  # of a photo and a tag, that the regressions are fitted on


def embed_tags(siglip: Siglip, tags: Sequence[str]) -> Tensor:
    return siglip.embed([SENTENCE.format(tag.replace("_", " ").replace("|", ", ")) for tag in tags]).float()


@dataclass(frozen=True)
class NameScorer:
    """Its methods take a tagger's features (Q, D), which end in SigLIP's embedding of the photo."""

    vectors: Tensor  # (T, channels) of the library's tags
    mean: Tensor  # (channels,) of the library's embeddings
    log_frequencies: Tensor  # (T,)
    known_weights: Tensor  # for `_cues` and then the log frequency. The bias comes last
    new_weights: Tensor  # for `_cues` alone
    threshold: float  # from which a new tag is added

    @classmethod
    def fit(cls, vectors: Tensor, features: Tensor, tags: csr_array) -> Self:
        """`tags` (N, T) says which photo has which of the tags of `vectors`."""
        from sklearn.metrics import precision_recall_curve  # slow to import, and prediction has no use for it

        log_frequencies = torch.from_numpy(tags.sum(0).clip(min=0.5) / len(features)).float().log()
        mean = F.normalize(features[:, -vectors.shape[1] :].float()).mean(0)
        scorer = cls(vectors, mean, log_frequencies, torch.zeros(0), torch.zeros(0), threshold=0)

        rows = np.arange(len(features))[:: 1 + len(features) * len(vectors) // MOST_PAIRS]
        labels = tags[rows].toarray().ravel() > 0
        cues = scorer._cues(features[rows], None)
        new_weights = _logistic_regression(cues, labels)

        precision, recall, thresholds = precision_recall_curve(labels, _probabilities(cues, new_weights).ravel())
        f1 = precision * recall / (precision + recall).clip(min=1e-12)
        return replace(
            scorer,
            known_weights=_logistic_regression(scorer._with_frequencies(cues), labels),
            new_weights=new_weights,
            threshold=float(thresholds[f1[:-1].argmax()]),
        )

    def prior(self, features: Tensor) -> Tensor:
        """(Q, T) The probability of each of the library's tags, from its name and its frequency."""
        return _probabilities(self._with_frequencies(self._cues(features, None)), self.known_weights)

    def new_scores(self, features: Tensor, new_vectors: Tensor) -> Tensor:
        """(Q, new tags) from 0 to 1. No new tag changes the score of another."""
        return _probabilities(self._cues(features, new_vectors), self.new_weights)

    def _cues(self, features: Tensor, new_vectors: Tensor | None) -> Tensor:
        """(Q, tags, 3): the cosine; how far that exceeds the library's mean; and the log of its share among tags."""
        embeddings = F.normalize(features[:, -len(self.mean) :].float())
        vectors = self.vectors if new_vectors is None else new_vectors
        cosines = COSINE_SCALE * embeddings @ vectors.T
        excess = cosines - COSINE_SCALE * self.mean @ vectors.T
        if new_vectors is None:
            shares = excess.log_softmax(1)
        else:
            known = COSINE_SCALE * (embeddings - self.mean) @ self.vectors.T
            shares = F.logsigmoid(excess - known.logsumexp(1, keepdim=True))
        return torch.stack([cosines, excess, shares], dim=2)

    def _with_frequencies(self, cues: Tensor) -> Tensor:
        return torch.cat([cues, self.log_frequencies.expand(cues.shape[:2])[..., None]], dim=2)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)


def _probabilities(cues: Tensor, weights: Tensor) -> Tensor:
    return torch.sigmoid(cues @ weights[:-1] + weights[-1])


def _logistic_regression(cues: Tensor, labels: np.ndarray) -> Tensor:
    from sklearn.linear_model import LogisticRegression

    if labels.all() or not labels.any():
        return torch.zeros(cues.shape[2] + 1)
    model = LogisticRegression(solver="newton-cholesky").fit(cues.flatten(0, 1).double().numpy(), labels)
    return torch.from_numpy(np.append(model.coef_[0], model.intercept_)).float()
