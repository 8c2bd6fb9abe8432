"""Kernel ridge regression from frozen features to tags.

It has a closed form, and so has the score that each training image would get if it were left out of the fit. All
images can therefore serve for validation, which rare tags need.

Shapes count N training images, M centres, D features, T tags and Q images to be scored.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.linalg import cholesky, solve_triangular

from annotation.names import NameScorer
from annotation.taggers.kernel import Kernel, KernelSettings
from espalier.metrics.tags import mean_average_precision

ROWS_AT_ONCE = 2048
NAMES_SHARE = 0.7  # of the prior. The rest is the frequency, which softens what a name gets wrong
JITTER = 1e-3  # keeps the centres' kernel matrix invertible in float32
MIN_VARIANCE = 1e-3  # added to that of each tag's errors, so that a rare given tag moves the others less


@dataclass(frozen=True)
class KernelHead:
    """A `Head` that is fitted by `fit_kernel_head`. The regression learns what a prior gets wrong."""

    kernel: Kernel
    weights: Tensor  # (M, T)
    frequencies: Tensor  # (T,) the share of training images with each tag. Without `names`, it is the prior
    names: NameScorer | None
    leverages: Tensor | None  # (N,) how far each training image's scores follow its own tags
    covariance: Tensor  # (T, T) of the errors on images that were left out
    conditioning: float  # how far given tags move the scores of the others

    def embed(self, features: Tensor) -> Tensor:
        return _embed(self.kernel, features)

    def unconditioned(self, features: Tensor, embeddings: Tensor) -> Tensor:
        """(Q, T): the regression's output, which may lie outside 0 to 1."""
        return self.kernel(embeddings) @ self.weights + _prior(features, self.frequencies, self.names)

    def conditioned(self, scores: Tensor, given: Tensor, left_out_errors: Tensor | None = None) -> Tensor:
        """Correct the scores by the given tags.

        A given tag should have scored 1, so it reveals one error of the regression. Tags whose errors correlate with
        that one move in the same direction, and tags whose errors go against it move in the other.

        Args:
            scores: (Q, T), from `unconditioned`.
            given: (Q, T) booleans.
            left_out_errors: (Q, T), if these are the very images whose errors made `covariance`. Each image's own
                term is then taken out of it, or else the image's hidden tags would leak into its scores.

        Returns:
            (Q, T) from 0 to 1.
        """
        if not given.any():
            return scores.clamp(0, 1)
        # The covariance without an image is `covariance - outer(own_term, own_term)`. It is never built.
        if left_out_errors is None:
            own_terms = torch.zeros_like(scores)
        else:
            own_terms = left_out_errors / len(left_out_errors) ** 0.5
        variances = self.covariance.diagonal() - own_terms**2 + MIN_VARIANCE
        scaled_errors = given * (1 - scores) / variances
        own_corrections = (scaled_errors * own_terms).sum(1, keepdim=True) * own_terms
        corrections = scaled_errors @ self.covariance - own_corrections
        return (scores + self.conditioning * corrections).clamp_(0, 1)

    def state_dict(self) -> dict[str, Any]:
        axes = self.kernel.axes
        return {
            "mean": self.kernel.mean,
            "scale": self.kernel.scale,
            "axes": None if axes is None else axes.half(),
            "centres": self.kernel.centres.half(),
            "sharpness": self.kernel.sharpness,
            "weights": self.weights,
            "frequencies": self.frequencies,
            "names": self.names and self.names.state_dict(),
            "leverages": self.leverages,
            "covariance": self.covariance,
            "conditioning": self.conditioning,
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> KernelHead:
        axes = None if state["axes"] is None else state["axes"].float()
        return cls(
            kernel=Kernel(state["mean"], state["scale"], axes, state["centres"].float(), state["sharpness"]),
            weights=state["weights"],
            frequencies=state["frequencies"],
            names=state["names"] and NameScorer(**state["names"]),
            leverages=state["leverages"],
            covariance=state["covariance"],
            conditioning=state["conditioning"],
        )


def without_own_tags(scores: Tensor, tags: Tensor, leverages: Tensor) -> Tensor:
    """The scores (Q, T) of training images, had each been left out: that divides its residual by 1 - its leverage."""
    return tags - (tags - scores) / (1 - leverages[:, None])


def _embed(kernel: Kernel, features: Tensor) -> Tensor:
    return torch.cat([kernel.embed(chunk) for chunk in features.split(ROWS_AT_ONCE)])


def _prior(features: Tensor, frequencies: Tensor, names: NameScorer | None) -> Tensor:
    prior = frequencies.expand(len(features), -1)
    return prior.lerp(names.prior(features), NAMES_SHARE) if names else prior


class _Chunk(NamedTuple):
    """Some of the training images, as a plain ridge regression takes them."""

    inputs: Tensor  # (M, rows) whose dot products equal the kernel
    tags: Tensor  # (rows, T)
    priors: Tensor  # (rows, T)


class _Solution(NamedTuple):
    factor: Tensor  # (M, M) the Cholesky factor of the inputs' scatter matrix, with the ridge
    weights: Tensor  # (M, T)
    leverages: Tensor  # (Q,) of the images that are left out in turn
    scores: Tensor  # (Q, T)


def fit_kernel_head(
    features: Tensor,
    emphasis: Tensor,
    tags: csr_array,
    left_out_rows: Tensor,
    settings: KernelSettings,
    names: NameScorer | None = None,
) -> tuple[KernelHead, Tensor]:
    """Fit the head on all images, and score some of them as if each had been left out.

    Args:
        features: (N, D).
        emphasis: (D,). Each feature is standardised, then multiplied by its emphasis.
        tags: (N, T) of 0 and 1, in float32.
        left_out_rows: (Q,) the images to score. They choose the ridge, and their errors give the head's `covariance`.
        settings: Those under `model.kernel`. The head gets the first value of `conditioning`.
        names: Gives the prior.

    Returns:
        The head, and the unconditioned scores (Q, T) of each of those images under a head fitted without it.
    """
    kernel = Kernel.fit(features, emphasis, settings)
    frequencies = torch.from_numpy(tags.mean(0)).float()
    kernel_factor = _factor(kernel(kernel.centres), JITTER)

    def chunks(rows: Tensor) -> Iterator[_Chunk]:
        for own_rows in rows.split(ROWS_AT_ONCE):
            inputs = solve_triangular(kernel_factor, kernel(kernel.embed(features[own_rows])).T, upper=False)
            own_tags = torch.from_numpy(tags[own_rows.numpy()].toarray())
            yield _Chunk(inputs, own_tags, _prior(features[own_rows], frequencies, names))

    left_out = list(chunks(left_out_rows))
    left_out_tags = torch.cat([chunk.tags for chunk in left_out])
    other_rows = torch.from_numpy(np.setdiff1d(np.arange(len(features)), left_out_rows))

    # The normal equations: (X X' + ridge I) W = X (Y - prior).
    scatter = torch.zeros_like(kernel_factor)
    moments = torch.zeros(len(scatter), len(frequencies))
    for chunk in chain(left_out, chunks(other_rows)):
        scatter.addmm_(chunk.inputs, chunk.inputs.T)
        moments.addmm_(chunk.inputs, chunk.tags - chunk.priors)

    def solve(ridge: float) -> _Solution:
        factor = _factor(scatter.clone(), ridge)
        weights = torch.cholesky_solve(moments, factor)
        leverages = torch.cat([_leverages(factor, chunk) for chunk in left_out])
        scores = torch.cat([chunk.inputs.T @ weights + chunk.priors for chunk in left_out])
        return _Solution(factor, weights, leverages, without_own_tags(scores, left_out_tags, leverages))

    def precision(solution: _Solution) -> float:
        return mean_average_precision(solution.scores.numpy(), left_out_tags.numpy() > 0)

    best = max(map(solve, settings.ridge), key=precision)
    leverages = torch.empty(len(features))
    leverages[left_out_rows] = best.leverages
    leverages[other_rows] = torch.cat([_leverages(best.factor, chunk) for chunk in chunks(other_rows)])

    errors = left_out_tags - best.scores
    head = KernelHead(
        kernel=kernel,
        weights=solve_triangular(kernel_factor.T, best.weights, upper=True),  # these apply to the kernel itself
        frequencies=frequencies,
        names=names,
        leverages=leverages,
        covariance=errors.T @ errors / len(errors),
        conditioning=settings.conditioning[0],
    )
    return head, best.scores


def _factor(matrix: Tensor, diagonal: float) -> Tensor:
    """The Cholesky factor, after `diagonal` is added to the matrix's own."""
    matrix.diagonal().add_(diagonal)
    return cholesky(matrix)


def _leverages(factor: Tensor, chunk: _Chunk) -> Tensor:
    return solve_triangular(factor, chunk.inputs, upper=False).square_().sum(0)
