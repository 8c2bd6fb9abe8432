"""A structured SVM, solved by cutting planes. With Y the right layout of an image, and H any layout:

    minimise  |w|^2 / 2 + C * sum over images of max over H of [loss(Y, H) - w . (psi(Y) - psi(H))]

For one H, the term in brackets is linear in w. We call it a plane, and its value the plane's violation. Each round
asks an oracle for every image's most violated plane, and then raises the dual objective over the planes known so far.
The dual has one variable alpha >= 0 for each plane, and those of an image sum to C.

The planes are kept apart, image by image. That takes tens of rounds, where one summed plane a round takes thousands.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rcnn_context.compilation import compiled

MAX_ROUNDS = 500
MAX_SWEEPS = 300  # over the planes, in one round
SHARE_OF_GAP = 0.3  # a round's dual is raised until its own gap is this share of the whole problem's
MAX_IDLE_ROUNDS = 3  # a plane whose alpha has been 0 for longer is dropped


class Planes(NamedTuple):
    rows: sparse.csr_array  # (planes, weights) each is psi(Y) - psi(H)
    losses: np.ndarray  # (planes,)

    def violations(self, weights: np.ndarray) -> np.ndarray:
        return self.losses - self.rows @ weights


Oracle = Callable[[np.ndarray], Planes]  # from weights to the most violated plane of each image


class Solution(NamedTuple):
    weights: np.ndarray
    objective: float
    gaps: list[float]  # after each round: the objective less the dual objective, over the objective


def solve(oracle: Oracle, image_count: int, weight_count: int, c: float, tolerance: float) -> Solution:
    """Minimise until the relative gap is below `tolerance`. The weights of the lowest objective seen are returned."""
    working_set = _WorkingSet(image_count, weight_count, c)
    weights = np.zeros(weight_count)
    best_weights = np.zeros(weight_count)
    best_objective = np.inf
    gaps = []

    for round_number in range(1, MAX_ROUNDS + 1):
        new_planes = oracle(weights)
        new_violations = new_planes.violations(weights)
        # A greedy oracle can miss a layout that an earlier round found, so the known planes count too.
        known_violations = working_set.largest_violations(weights)
        regulariser = weights @ weights / 2
        objective = regulariser + c * np.maximum(known_violations, new_violations).sum()
        if objective < best_objective:
            best_objective = objective
            best_weights = weights.copy()

        dual_objective = working_set.alphas @ working_set.planes.losses - regulariser
        gap = best_objective - dual_objective
        gaps.append(float(gap / max(best_objective, 1e-12)))
        if gaps[-1] < tolerance:
            break

        working_set.update(new_planes, is_useful=new_violations > known_violations + 1e-9)
        working_set.raise_dual(weights, target_gap=SHARE_OF_GAP * gap, seed=round_number)
    return Solution(best_weights, best_objective, gaps)


class _WorkingSet:
    """The planes known so far, in the order of their images, each with its dual variable."""

    def __init__(self, image_count: int, weight_count: int, c: float) -> None:
        self.image_count = image_count
        # Each image starts with the plane of H = Y, which is zero. It keeps that, so no maximum is ever negative.
        self.planes = Planes(sparse.csr_array((image_count, weight_count)), np.zeros(image_count))
        self.images = np.arange(image_count)
        self.alphas = np.full(image_count, float(c))
        self.idle_rounds = np.zeros(image_count, int)

    def largest_violations(self, weights: np.ndarray) -> np.ndarray:
        """(images,)"""
        return np.maximum.reduceat(self.planes.violations(weights), self._image_starts()[:-1])

    def update(self, new_planes: Planes, is_useful: np.ndarray) -> None:
        """Drop the planes that have long been idle. Of the new ones, one for each image, add those that are useful."""
        idle_rounds = np.where(self.alphas > 0, 0, self.idle_rounds + 1)
        is_zero_plane = (np.diff(self.planes.rows.indptr) == 0) & (self.planes.losses == 0)
        is_still_needed = (idle_rounds <= MAX_IDLE_ROUNDS) | is_zero_plane

        images = np.concatenate([self.images, np.arange(self.image_count)])
        kept = np.flatnonzero(np.concatenate([is_still_needed, is_useful]))
        kept = kept[np.argsort(images[kept], kind="stable")]

        # In two steps, so that the old matrix is freed before the next copy is made.
        self.planes = Planes(
            sparse.vstack([self.planes.rows, new_planes.rows], format="csr"),
            np.concatenate([self.planes.losses, new_planes.losses]),
        )
        self.planes = Planes(self.planes.rows[kept], self.planes.losses[kept])
        self.images = images[kept]
        self.alphas = np.pad(self.alphas, (0, self.image_count))[kept]
        self.idle_rounds = np.pad(idle_rounds, (0, self.image_count))[kept]

    def raise_dual(self, weights: np.ndarray, target_gap: float, seed: int) -> None:
        """Change the alphas, and with them `weights` in place, until the gap over these planes is `target_gap`."""
        rows = self.planes.rows
        _pairwise_ascent(
            rows.data,
            rows.indices.astype(np.uint32),
            rows.indptr.astype(np.int64),
            self.planes.losses,
            self._image_starts(),
            self.alphas,
            weights,
            target_gap,
            seed,
        )

    def _image_starts(self) -> np.ndarray:
        """(images + 1,) Where each image's planes begin."""
        return np.searchsorted(self.images, np.arange(self.image_count + 1))


@compiled
def _pairwise_ascent(
    values: np.ndarray,
    columns: np.ndarray,
    row_starts: np.ndarray,
    losses: np.ndarray,
    image_starts: np.ndarray,
    alphas: np.ndarray,
    weights: np.ndarray,
    target_gap: float,
    seed: int,
) -> None:
    """Sweep over the images. In each, move alpha from its least violated plane to its most violated.

    The first three arguments are the planes' sparse matrix. `weights` stays the sum of its rows times their alphas.
    """
    np.random.seed(seed)  # noqa: NPY002 - Numba's generator, private to this thread
    image_order = np.arange(len(image_starts) - 1)
    direction = np.zeros(len(weights))  # in which the weights move. It is 0 again after each step
    for _ in range(MAX_SWEEPS):
        np.random.shuffle(image_order)  # noqa: NPY002
        gap = 0.0
        for image in image_order:
            receiver = -1
            donor = -1
            highest_violation = -np.inf
            lowest_violation = np.inf
            alpha_sum = 0.0
            weighted_violation = 0.0
            for plane in range(image_starts[image], image_starts[image + 1]):
                violation = losses[plane]
                for entry in range(row_starts[plane], row_starts[plane + 1]):
                    violation -= values[entry] * weights[columns[entry]]
                alpha_sum += alphas[plane]
                weighted_violation += alphas[plane] * violation
                if violation > highest_violation:
                    receiver = plane
                    highest_violation = violation
                if alphas[plane] > 0 and violation < lowest_violation:
                    donor = plane
                    lowest_violation = violation
            gap += alpha_sum * highest_violation - weighted_violation
            slope = highest_violation - lowest_violation
            if slope < 1e-12:
                continue

            # The direction is the receiver's row less the donor's, and the dual's curvature is its squared length.
            curvature = 0.0
            for plane, sign in ((receiver, 1.0), (donor, -1.0)):
                for entry in range(row_starts[plane], row_starts[plane + 1]):
                    curvature += values[entry] * (values[entry] + 2 * sign * direction[columns[entry]])
                    direction[columns[entry]] += sign * values[entry]

            step = min(alphas[donor], slope / max(curvature, 1e-12))
            alphas[receiver] += step
            alphas[donor] -= step
            for plane in (receiver, donor):
                for entry in range(row_starts[plane], row_starts[plane + 1]):
                    weights[columns[entry]] += step * direction[columns[entry]]
                    direction[columns[entry]] = 0
        if gap <= target_gap:
            return
