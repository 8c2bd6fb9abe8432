"""Kernel ridge regression from frozen features to tags.

It has a closed form, and so has the score that each training image would get if it were left out. All of them can
therefore serve for validation, which rare tags need.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.sparse import csr_array
from torch import Tensor
from torch.linalg import cholesky, solve_triangular
from torch.nn import functional as F

from espalier.settings.validation import Settings

ROWS_AT_ONCE = 2048
JITTER = 1e-3  # keeps the centres' kernel invertible in float32
MIN_VARIANCE = 1e-3  # added to a tag's own, so that a rare tag moves the others less


class KernelSettings(Settings):
    views: Annotated[list[Annotated[int, Field(ge=32, le=2048)]], Field(min_length=1)]
    sharpness: PositiveFloat
    ridge: PositiveFloat
    centres: PositiveInt
    conditioning: NonNegativeFloat


@dataclass(frozen=True)
class KernelHead:
    """N training images, M of which are centres (Nystrom's method); D features; T tags."""

    mean: Tensor  # (D,)
    scale: Tensor  # (D,)
    centres: Tensor  # (M, D) in float16
    sharpness: float
    weights: Tensor  # (M, T)
    frequencies: Tensor  # (T,)
    covariance: Tensor  # (T, T) of the errors on images that were left out
    conditioning: float

    def embed(self, features: Tensor) -> Tensor:
        return F.normalize((features - self.mean) * self.scale)

    @cached_property
    def _centres(self) -> Tensor:
        return self.centres.float()

    def state_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def kernel(self, points: Tensor) -> Tensor:
        return (points @ self._centres.T).sub_(1).mul_(self.sharpness).exp_()

    def __call__(self, points: Tensor, given: Tensor) -> Tensor:
        """(Q, T) from 0 to 1, for embedded images and the tags that they are known to have."""
        return self.conditioned(torch.cat(list(map(self.unconditioned, points.split(ROWS_AT_ONCE)))), given)

    def unconditioned(self, points: Tensor) -> Tensor:
        return self.kernel(points) @ self.weights + self.frequencies

    def conditioned(self, scores: Tensor, given: Tensor, own_errors: Tensor | None = None) -> Tensor:
        """A given tag shows one error of the scores. Tags whose errors go with that one move along, or against it.

        `own_errors` are passed by the very images that `covariance` came from, to be taken out of it.
        """
        if not given.any():
            return scores.clamp(0, 1)
        own = torch.zeros_like(scores) if own_errors is None else own_errors / len(own_errors) ** 0.5
        surprises = given * (1 - scores) / (self.covariance.diagonal() - own**2 + MIN_VARIANCE)
        shifts = surprises @ self.covariance - (surprises * own).sum(1, keepdim=True) * own
        return (scores + self.conditioning * shifts).clamp_(0, 1)


def fit_kernel_head(
    features: Tensor, emphasis: Tensor, tags: csr_array, left_out: Tensor, settings: KernelSettings
) -> tuple[KernelHead, Tensor]:
    """The head, and the score (Q, T) of each of the rows `left_out` under a head fitted without it.

    Each feature is standardised, then multiplied by its `emphasis` (D,).
    """
    chosen = features[torch.linspace(0, len(features) - 1, min(len(features), settings.centres)).long()].float()
    frequencies, nothing = torch.from_numpy(tags.mean(0)).float(), torch.empty(0)
    scale = emphasis / chosen.std(0, correction=0).clamp(min=1e-6)
    head = KernelHead(
        chosen.mean(0), scale, nothing, settings.sharpness, nothing, frequencies, nothing, settings.conditioning
    )
    head = replace(head, centres=head.embed(chosen).half())
    identity = torch.eye(len(chosen))
    root = cholesky(head.kernel(head.centres.float()) + JITTER * identity)

    def mapped(rows: Tensor) -> tuple[Tensor, Tensor]:
        """Points (M, rows) whose dot products are the kernel, and their targets (rows, T)."""
        points = solve_triangular(root, head.kernel(head.embed(features[rows])).T, upper=False)
        return points, torch.from_numpy(tags[rows.numpy()].toarray()) - frequencies

    scatter, moments = settings.ridge * identity, torch.zeros(len(chosen), len(frequencies))
    for points, targets in map(mapped, torch.arange(len(features)).split(ROWS_AT_ONCE)):
        scatter.addmm_(points, points.T)
        moments.addmm_(points, targets)
    scatter_root = cholesky(scatter)
    weights = torch.cholesky_solve(moments, scatter_root)

    errors, scores = [], []
    for points, targets in map(mapped, left_out.split(ROWS_AT_ONCE)):
        leverages = solve_triangular(scatter_root, points, upper=False).square().sum(0)
        errors.append((targets - points.T @ weights) / (1 - leverages[:, None]))
        scores.append(targets + frequencies - errors[-1])
    error = torch.cat(errors)
    weights = solve_triangular(root.T, weights, upper=True)
    return replace(head, weights=weights, covariance=error.T @ error / len(error)), torch.cat(scores)
