"""The training images as points, and the search for those nearest to an image."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

PAIRS_AT_ONCE = 2**24  # of an image and a point: bounds the memory of a search
ROWS_AT_ONCE = 8192


class Neighbours(NamedTuple):
    """(Q, k) each, nearest first."""

    rows: np.ndarray
    similarities: np.ndarray  # cosines; -inf where the bank has run out


@dataclass(frozen=True)
class Bank:
    mean: Tensor  # (D,)
    axes: Tensor  # (D, d) the principal components
    points: Tensor  # (N, d) of length 1
    tags: csr_array  # (N, T)
    identities: Tensor  # (N,) the same for copies of one image
    files: list[str]

    @classmethod
    def fit(
        cls,
        features: Tensor,
        tags: Any,
        variance: float = 0.8,
        identities: Tensor | None = None,
        files: list[str] | None = None,
    ) -> Bank:
        """From features (N, D) and a table (N, T) of their tags. PCA keeps this share of the variance."""
        chunks = features.split(ROWS_AT_ONCE)
        mean = torch.stack([chunk.float().sum(0) for chunk in chunks]).sum(0) / len(features)
        axes = _principal_axes(features, mean, variance)
        points = torch.cat([F.normalize((chunk - mean) @ axes) for chunk in chunks])
        identities = torch.arange(len(points)) if identities is None else identities
        names = files or [str(row) for row in range(len(points))]
        return cls(mean, axes, points, csr_array(tags, dtype=np.float32), identities, names)

    def state_dict(self) -> dict[str, Any]:
        lists = {key: torch.from_numpy(getattr(self.tags, key)) for key in ("indices", "indptr")}
        tensors = {key: getattr(self, key) for key in ("mean", "axes", "points", "identities")}
        return tensors | {"files": self.files, "tags": lists | {"count": self.tags.shape[1]}}

    @classmethod
    def from_state_dict(cls, plain: dict[str, Any]) -> Bank:
        indices, starts = (plain["tags"][key].numpy() for key in ("indices", "indptr"))
        tags = csr_array(
            (np.ones(len(indices), np.float32), indices, starts), (len(starts) - 1, plain["tags"]["count"])
        )
        tags.check_format()  # compiled loops will trust these indices
        return cls(**plain | {"tags": tags})

    @cached_property
    def frequencies(self) -> np.ndarray:
        """(T,) the share of images that have each tag, never 0."""
        return np.maximum(self.tags.sum(0), 0.5) / len(self.points)

    def tags_of(self, row: int) -> list[int]:
        return self.tags.indices[self.tags.indptr[row] : self.tags.indptr[row + 1]].tolist()

    def nearest(self, features: Tensor, count: int, identities: Tensor | None = None) -> Neighbours:
        """With `identities` (Q,), no image finds itself or a copy of itself."""
        queries, step = F.normalize((features - self.mean) @ self.axes), max(1, PAIRS_AT_ONCE // len(self.points))
        found = []
        for start in range(0, len(queries), step):
            similarities = queries[start : start + step] @ self.points.T
            if identities is not None:
                similarities.masked_fill_(identities[start : start + step, None] == self.identities, -torch.inf)
            found.append(similarities.topk(min(count, len(self.points))))
        values, rows = (torch.cat(parts).numpy() for parts in zip(*found, strict=True))
        return Neighbours(rows, values)


def _principal_axes(features: Tensor, mean: Tensor, variance: float) -> Tensor:
    """(D, d). The time is cubic in the side of the matrix that is decomposed, so that is the smaller of N and D."""

    def leading_vectors(products: Tensor) -> Tensor:
        spreads, vectors = (values.flip(-1) for values in torch.linalg.eigh(products))
        return vectors[:, : 1 + int((spreads.cumsum(0) < variance * spreads.sum()).sum())].clone()

    if len(features) < len(mean):
        centred = features - mean
        return F.normalize(centred.T @ leading_vectors(centred @ centred.T), dim=0)
    scatter = torch.zeros(len(mean), len(mean))
    for chunk in features.split(ROWS_AT_ONCE):
        centred = chunk - mean
        scatter.addmm_(centred.T, centred)
    return leading_vectors(scatter)
