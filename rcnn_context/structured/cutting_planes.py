"""A structured SVM, solved by cutting planes:

    minimise  |w|^2 / 2 + C * sum over images of max over H of [loss(Y, H) - w . (psi(Y) - psi(H))]

Each round asks the oracle for every image's worst layout, which gives a plane under that image's risk, and solves
the dual quadratic program over the planes (alpha >= 0, and for each image sum alpha = C). Keeping the planes apart,
image by image, takes tens of rounds where one summed plane a round takes thousands.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rcnn_context.relations import compiled

MAX_ROUNDS = 500
MAX_SWEEPS = 300  # over the planes, in one round
SHARE_OF_GAP = 0.3  # a round's program is solved until its own gap is this share of the whole problem's
IDLE_ROUNDS = 3  # a plane that has had no weight for this long is dropped

# From weights to one row psi(Y) - psi(H) and one loss for each image.
Oracle = Callable[[np.ndarray], tuple[sparse.csr_array, np.ndarray]]


class Solution(NamedTuple):
    weights: np.ndarray
    objective: float
    gaps: list[float]  # relative, after each round


def solve(oracle: Oracle, images: int, dimensions: int, c: float, tolerance: float) -> Solution:
    # Each image starts with the plane of H = Y, which is zero, and keeps it: risk is never negative.
    planes, losses, owners = sparse.csr_array((images, dimensions)), np.zeros(images), np.arange(images)
    alphas, idle = np.full(images, float(c)), np.zeros(images, int)
    weights, best = np.zeros(dimensions), Solution(np.zeros(dimensions), np.inf, [])
    for _ in range(MAX_ROUNDS):
        new_planes, new_losses = oracle(weights)
        # A greedy oracle can miss a layout that an earlier round found, so the known planes count too.
        known = np.maximum.reduceat(losses - planes @ weights, np.searchsorted(owners, np.arange(images)))
        found = new_losses - new_planes @ weights
        objective = weights @ weights / 2 + c * np.maximum(known, found).sum()
        if objective < best.objective:
            best = Solution(weights.copy(), objective, best.gaps)
        gap = best.objective - (alphas @ losses - weights @ weights / 2)
        best.gaps.append(gap / max(best.objective, 1e-12))
        if best.gaps[-1] < tolerance:
            break

        idle = np.where(alphas > 0, 0, idle + 1)
        is_zero = (np.diff(planes.indptr) == 0) & (losses == 0)
        is_kept = np.concatenate([(idle <= IDLE_ROUNDS) | is_zero, found > known + 1e-9])
        owners = np.concatenate([owners, np.arange(images)])
        kept = np.flatnonzero(is_kept)
        kept = kept[np.argsort(owners[kept], kind="stable")]
        planes = sparse.vstack([planes, new_planes], format="csr")  # apart, to free the old planes before the next copy
        planes = planes[kept]
        owners = owners[kept]
        losses = np.concatenate([losses, new_losses])[kept]
        alphas = np.pad(alphas, (0, images))[kept]
        idle = np.pad(idle, (0, images))[kept]
        starts = np.searchsorted(owners, np.arange(images + 1))
        rows = planes.data, planes.indices.astype(np.uint32), planes.indptr.astype(np.int64)
        _ascend(*rows, losses, starts, alphas, weights, SHARE_OF_GAP * gap, len(best.gaps))
    return best


@compiled
def _ascend(
    values: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    losses: np.ndarray,
    starts: np.ndarray,
    alphas: np.ndarray,
    weights: np.ndarray,
    enough: float,
    seed: int,
) -> None:
    """Raise the dual, in place. In each image, weight moves from its least violated plane to its most violated."""
    np.random.seed(seed)  # noqa: NPY002 - numba's generator, private to this thread
    order, direction = np.arange(len(starts) - 1), np.zeros(len(weights))
    for _ in range(MAX_SWEEPS):
        np.random.shuffle(order)  # noqa: NPY002
        gap = 0.0
        for image in order:
            up, down, highest, lowest, total, mean = -1, -1, -np.inf, np.inf, 0.0, 0.0
            for plane in range(starts[image], starts[image + 1]):
                violation = losses[plane]
                for at in range(rows[plane], rows[plane + 1]):
                    violation -= values[at] * weights[columns[at]]
                total, mean = total + alphas[plane], mean + alphas[plane] * violation
                if violation > highest:
                    up, highest = plane, violation
                if alphas[plane] > 0 and violation < lowest:
                    down, lowest = plane, violation
            gap += total * highest - mean
            if highest - lowest < 1e-12:
                continue
            curvature = 0.0
            for plane, sign in ((up, 1.0), (down, -1.0)):
                for at in range(rows[plane], rows[plane + 1]):
                    curvature += values[at] * (values[at] + 2 * sign * direction[columns[at]])
                    direction[columns[at]] += sign * values[at]
            step = min(alphas[down], (highest - lowest) / max(curvature, 1e-12))
            alphas[up], alphas[down] = alphas[up] + step, alphas[down] - step
            for plane in (up, down):
                for at in range(rows[plane], rows[plane + 1]):
                    weights[columns[at]] += step * direction[columns[at]]
                    direction[columns[at]] = 0
        if gap <= enough:
            return
