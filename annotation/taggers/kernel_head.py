"""Kernel ridge regression from frozen features to tags.

It has a closed form, and so has the score that each training image would get if it were left out of the fit. All
images can therefore serve for validation, which rare tags need.

Shapes count N training images, M centres, D features, T tags and Q images to be scored.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.sparse import csr_array
from torch import Tensor
from torch.linalg import cholesky, solve_triangular
from torch.nn import functional as F

from espalier.settings.validation import Settings

ROWS_AT_ONCE = 2048
JITTER = 1e-3  # keeps the centres' kernel matrix invertible in float32
MIN_VARIANCE = 1e-3  # added to that of each tag's errors, so that a rare given tag moves the others less


class KernelSettings(Settings):
    views: Annotated[list[Annotated[int, Field(ge=32, le=2048)]], Field(min_length=1)]
    sharpness: PositiveFloat
    ridge: PositiveFloat
    centres: PositiveInt
    conditioning: NonNegativeFloat


@dataclass(frozen=True)
class Kernel:
    """Compares images with the centres, which are some or all of the training images (Nystrom's method)."""

    mean: Tensor  # (D,)
    scale: Tensor  # (D,)
    centres: Tensor  # (M, D) embeddings in float32, rounded to float16 because they are stored so
    sharpness: float

    @classmethod
    def fit(cls, features: Tensor, emphasis: Tensor, settings: KernelSettings) -> Kernel:
        """Take evenly spaced rows of `features` (N, D) as centres."""
        centre_count = min(len(features), settings.centres)
        rows = torch.linspace(0, len(features) - 1, centre_count).long()
        centre_features = features[rows].float()
        mean = centre_features.mean(0)
        scale = emphasis / centre_features.std(0, correction=0).clamp(min=1e-6)
        centres = _embed(centre_features, mean, scale).half().float()
        return cls(mean, scale, centres, settings.sharpness)

    def embed(self, features: Tensor) -> Tensor:
        return _embed(features, self.mean, self.scale)

    def __call__(self, embeddings: Tensor) -> Tensor:
        """(Q, M): exp(sharpness * (cosine - 1)) of each image and each centre."""
        cosines = embeddings @ self.centres.T
        return cosines.sub_(1).mul_(self.sharpness).exp_()


def _embed(features: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    return F.normalize((features - mean) * scale)


@dataclass(frozen=True)
class KernelHead:
    """A `Head` that is fitted by `fit_kernel_head`."""

    kernel: Kernel
    weights: Tensor  # (M, T)
    frequencies: Tensor  # (T,) the share of training images with each tag, which is the regression's intercept
    covariance: Tensor  # (T, T) of the errors on images that were left out
    conditioning: float  # how far given tags move the scores of the others

    def embed(self, features: Tensor) -> Tensor:
        return self.kernel.embed(features)

    def scores(self, embeddings: Tensor, given: np.ndarray) -> np.ndarray:
        scores = torch.cat([self.unconditioned(chunk) for chunk in embeddings.split(ROWS_AT_ONCE)])
        return self.conditioned(scores, torch.from_numpy(given)).numpy()

    def unconditioned(self, embeddings: Tensor) -> Tensor:
        """(Q, T): the regression's output, which may lie outside 0 to 1."""
        return self.kernel(embeddings) @ self.weights + self.frequencies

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
        return {
            "mean": self.kernel.mean,
            "scale": self.kernel.scale,
            "centres": self.kernel.centres.half(),
            "sharpness": self.kernel.sharpness,
            "weights": self.weights,
            "frequencies": self.frequencies,
            "covariance": self.covariance,
            "conditioning": self.conditioning,
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> KernelHead:
        kernel = Kernel(state["mean"], state["scale"], state["centres"].float(), state["sharpness"])
        return cls(kernel, state["weights"], state["frequencies"], state["covariance"], state["conditioning"])


def fit_kernel_head(
    features: Tensor, emphasis: Tensor, tags: csr_array, left_out_rows: Tensor, settings: KernelSettings
) -> tuple[KernelHead, Tensor]:
    """Fit the head on all images, and score some of them as if each had been left out.

    Args:
        features: (N, D).
        emphasis: (D,). Each feature is standardised, then multiplied by its emphasis.
        tags: (N, T) of 0 and 1, in float32.
        left_out_rows: (Q,) the images to score. Their errors also give the head's `covariance`.
        settings: Those under `model.kernel`.

    Returns:
        The head, and the unconditioned scores (Q, T) of each of those images under a head fitted without it.
    """
    kernel = Kernel.fit(features, emphasis, settings)
    frequencies = torch.from_numpy(tags.mean(0)).float()
    identity = torch.eye(len(kernel.centres))
    kernel_factor = cholesky(kernel(kernel.centres) + JITTER * identity)

    def regression_data(rows: Tensor) -> tuple[Tensor, Tensor]:
        """Inputs (M, rows) whose dot products equal the kernel, so that plain ridge applies, and targets (rows, T)."""
        similarities = kernel(kernel.embed(features[rows]))
        inputs = solve_triangular(kernel_factor, similarities.T, upper=False)
        targets = torch.from_numpy(tags[rows.numpy()].toarray()) - frequencies
        return inputs, targets

    # The normal equations: (X X' + ridge I) W = X Y.
    scatter = settings.ridge * identity
    moments = torch.zeros(len(kernel.centres), len(frequencies))
    for rows in torch.arange(len(features)).split(ROWS_AT_ONCE):
        inputs, targets = regression_data(rows)
        scatter.addmm_(inputs, inputs.T)
        moments.addmm_(inputs, targets)
    scatter_factor = cholesky(scatter)
    ridge_weights = torch.cholesky_solve(moments, scatter_factor)

    # Leaving an image out divides its residual by 1 minus its leverage.
    error_chunks = []
    score_chunks = []
    for rows in left_out_rows.split(ROWS_AT_ONCE):
        inputs, targets = regression_data(rows)
        leverages = solve_triangular(scatter_factor, inputs, upper=False).square().sum(0)
        residuals = targets - inputs.T @ ridge_weights
        errors = residuals / (1 - leverages[:, None])
        error_chunks.append(errors)
        score_chunks.append(targets + frequencies - errors)
    errors = torch.cat(error_chunks)
    covariance = errors.T @ errors / len(errors)

    weights = solve_triangular(kernel_factor.T, ridge_weights, upper=True)  # these apply to the kernel itself
    return KernelHead(kernel, weights, frequencies, covariance, settings.conditioning), torch.cat(score_chunks)
