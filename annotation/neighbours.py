"""The bank of tagged images, and the search for those nearest to an image."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

NO_NEIGHBOUR = -1  # in place of a row of the bank
PAIRS_AT_ONCE = 2**24  # of a query and a point. It bounds the memory of a search
ROWS_AT_ONCE = 8192


class Neighbours(NamedTuple):
    """The k neighbours of each of Q images, nearest first."""

    rows: np.ndarray  # (Q, k) in the bank
    similarities: np.ndarray  # (Q, k) cosines


@dataclass(frozen=True)
class Bank:
    """N images with T tags. PCA reduces their D features to points of d dimensions."""

    mean: Tensor  # (D,)
    axes: Tensor  # (D, d) the principal components
    points: Tensor  # (N, d), each of length 1
    tags: csr_array  # (N, T) of 0 and 1
    identities: Tensor  # (N,) integers, equal for copies of one image
    files: list[str]

    @classmethod
    def fit(
        cls,
        features: Tensor,
        tags: np.ndarray | csr_array,
        variance: float = 0.8,
        identities: Tensor | None = None,
        files: list[str] | None = None,
    ) -> Bank:
        """Make a bank of tagged images.

        Args:
            features: (N, D).
            tags: (N, T), true or 1 where the image has the tag.
            variance: The share of the features' variance that PCA keeps.
            identities: (N,) integers, equal for copies of one image. By default all images differ.
            files: The images' names, for explanations. By default they are numbered.
        """
        chunks = features.split(ROWS_AT_ONCE)
        chunk_sums = [chunk.float().sum(0) for chunk in chunks]
        mean = torch.stack(chunk_sums).sum(0) / len(features)
        axes = _principal_axes(features, mean, variance)
        points = torch.cat([_project(chunk, mean, axes) for chunk in chunks])
        if identities is None:
            identities = torch.arange(len(points))
        if not files:
            files = [str(row) for row in range(len(points))]
        return cls(mean, axes, points, csr_array(tags, dtype=np.float32), identities, files)

    @cached_property
    def frequencies(self) -> np.ndarray:
        """(T,): the share of the images that have each tag. A tag that none has counts as half an image."""
        return np.maximum(self.tags.sum(0), 0.5) / len(self.points)

    def tags_of(self, row: int) -> list[int]:
        start, end = self.tags.indptr[row : row + 2]
        return self.tags.indices[start:end].tolist()

    def nearest(self, features: Tensor, count: int, identities: Tensor | None = None) -> Neighbours:
        """Find the images of the bank with the largest cosine to each query.

        Args:
            features: (Q, D) of the queries.
            count: How many to find, if the bank has so many.
            identities: (Q,) of the queries. An image of the bank with the same one gets a similarity of -inf.
        """
        queries = _project(features, self.mean, self.axes)
        count = min(count, len(self.points))
        queries_at_once = max(1, PAIRS_AT_ONCE // len(self.points))
        rows = []
        similarities = []
        for start in range(0, len(queries), queries_at_once):
            chunk = slice(start, start + queries_at_once)
            cosines = queries[chunk] @ self.points.T
            if identities is not None:
                cosines.masked_fill_(identities[chunk, None] == self.identities, -torch.inf)
            largest = cosines.topk(count)
            rows.append(largest.indices)
            similarities.append(largest.values)
        return Neighbours(torch.cat(rows).numpy(), torch.cat(similarities).numpy())

    def state_dict(self) -> dict[str, Any]:
        return {
            "mean": self.mean,
            "axes": self.axes,
            "points": self.points,
            "identities": self.identities,
            "files": self.files,
            "tags": {
                "indices": torch.from_numpy(self.tags.indices),
                "indptr": torch.from_numpy(self.tags.indptr),
                "count": self.tags.shape[1],
            },
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Bank:
        columns = state["tags"]["indices"].numpy()
        starts = state["tags"]["indptr"].numpy()
        shape = (len(starts) - 1, state["tags"]["count"])
        tags = csr_array((np.ones(len(columns), np.float32), columns, starts), shape=shape)
        tags.check_format()  # compiled loops will trust these indices
        return cls(
            mean=state["mean"],
            axes=state["axes"],
            points=state["points"],
            tags=tags,
            identities=state["identities"],
            files=state["files"],
        )


def _project(features: Tensor, mean: Tensor, axes: Tensor) -> Tensor:
    return F.normalize((features - mean) @ axes)


def _principal_axes(features: Tensor, mean: Tensor, variance: float) -> Tensor:
    """(D, d). Decomposing a matrix takes cubic time, so the smaller of the N x N and the D x D one is used."""
    image_count, feature_count = features.shape
    if image_count < feature_count:
        centred = features - mean
        image_weights = _leading_eigenvectors(centred @ centred.T, variance)
        return F.normalize(centred.T @ image_weights, dim=0)

    scatter = torch.zeros(feature_count, feature_count)
    for chunk in features.split(ROWS_AT_ONCE):
        centred = chunk - mean
        scatter.addmm_(centred.T, centred)
    return _leading_eigenvectors(scatter, variance)


def _leading_eigenvectors(matrix: Tensor, share: float) -> Tensor:
    """As columns: the fewest whose eigenvalues make up `share` of the sum of all."""
    eigenvalues, eigenvectors = torch.linalg.eigh(matrix)  # smallest first
    eigenvalues = eigenvalues.flip(-1)
    falls_short = eigenvalues.cumsum(0) < share * eigenvalues.sum()
    count = int(falls_short.sum()) + 1
    return eigenvectors.flip(-1)[:, :count].clone()
