"""How closely the lattice relates an image to each of its neighbours. Object 0 of a context is that image."""

from typing import Literal, NamedTuple

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from annotation.lattice import Lattice, distances_from, lattice_of, shared_attributes, smallest_concept

# The article's two ways from concepts to images.
Reading = Literal["own", "chain"]
READINGS: tuple[Reading, ...] = ("own", "chain")


class Terms(NamedTuple):
    """The constants of Rel. The article has 0.25, 0.25, 0.5, 0.1 and 1."""

    alpha: float  # on shared images
    beta: float  # on shared tags
    gamma: float  # on nearness in the diagram
    sigma: float  # the gain for each level of depth
    tau: float


@njit(cache=True, nogil=True)
def rel(extent_ratio: float, intent_ratio: float, depth_sum: int, distance: int, terms: Terms) -> float:
    overlap = terms.alpha * extent_ratio + terms.beta * intent_ratio
    return overlap * (1 + terms.sigma) ** depth_sum + terms.gamma * terms.tau / (terms.tau + distance)


@njit(cache=True, nogil=True)
def _size(objects: int) -> int:
    count = 0
    while objects:
        objects, count = objects & (objects - 1), count + 1
    return count


@njit(cache=True, nogil=True)
def _concept_rel(lattice: Lattice, first: int, second: int, distance: int, terms: Terms) -> float:
    one, other = lattice.extents[first], lattice.extents[second]
    extent_ratio = _size(one & other) / max(_size(one), _size(other))
    most_tags = max(lattice.intent_sizes[first], lattice.intent_sizes[second], 1)
    intent_ratio = shared_attributes(lattice.columns, one | other) / most_tags
    return rel(extent_ratio, intent_ratio, lattice.depths[first] + lattice.depths[second], distance, terms)


@njit(cache=True, nogil=True)
def relate(lattice: Lattice, terms: Terms) -> np.ndarray:
    """(2, neighbours), by `READINGS`.

    Own: Rel between the two images' smallest concepts. Chain: Rel from the image's concept to the smallest that
    holds both, and on up the diagram by the way with the highest sum. A concept without tags is in no chain.
    """
    query = smallest_concept(lattice, 1)
    distances, upwards = distances_from(lattice, query), np.zeros(len(lattice.extents))
    for lower, upper in lattice.edges:
        if lattice.extents[lower] & 1 and lattice.intent_sizes[upper]:
            upwards[lower] = max(upwards[lower], _concept_rel(lattice, lower, upper, 1, terms) + upwards[upper])

    related = np.zeros((2, _size(lattice.extents[-1]) - 1))
    for neighbour in range(related.shape[1]):
        own, both = smallest_concept(lattice, 2 << neighbour), smallest_concept(lattice, 2 << neighbour | 1)
        related[0, neighbour] = _concept_rel(lattice, query, own, distances[own], terms)
        if lattice.intent_sizes[both]:
            related[1, neighbour] = _concept_rel(lattice, query, both, distances[both], terms) + upwards[both]
    return related


def relate_all(first_tags: np.ndarray, neighbours: np.ndarray, bank_tags: csr_array, terms: Terms) -> np.ndarray:
    """(2, Q, k) for Q images with first tags (Q, T) and rows of the bank (Q, k), which may end in -1s.

    Where a lattice would be too large, the farther half of the neighbours gets 0, until it is not.
    """
    related, first_tags = np.zeros((2, *neighbours.shape)), np.ascontiguousarray(first_tags)
    _relate_all(first_tags, np.ascontiguousarray(neighbours), bank_tags.indptr, bank_tags.indices, terms, related)
    return related


@njit(cache=True, nogil=True)
def _relate_all(
    first_tags: np.ndarray, neighbours: np.ndarray, starts: np.ndarray, tags: np.ndarray, terms: Terms, out: np.ndarray
) -> None:
    for query, rows in enumerate(neighbours):
        columns, count = first_tags[query].astype(np.int64), 0
        for row in rows:
            if row >= 0:
                for tag in tags[starts[row] : starts[row + 1]]:
                    columns[tag] |= 2 << count
                count += 1
        lattice = lattice_of(columns[columns > 0], count + 1)
        while not len(lattice.extents):
            count //= 2
            columns &= (2 << count) - 1
            lattice = lattice_of(columns[columns > 0], count + 1)
        for reading, related in enumerate(relate(lattice, terms)):
            for neighbour in range(count):
                out[reading, query, neighbour] = related[neighbour]
