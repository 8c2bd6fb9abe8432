"""How closely a concept lattice relates an image, the query, to each of its neighbours.

The query is object 0 of the lattice's context, and its neighbours follow.
"""

from typing import Literal, NamedTuple

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from annotation.lattice import Lattice, count_shared_attributes, distances_from, lattice_of, smallest_concept
from annotation.neighbours import NO_NEIGHBOUR

# The article defines Rel for two concepts. It can be read in two ways for two images: see `relate`.
Reading = Literal["own", "chain"]
READINGS: tuple[Reading, ...] = ("own", "chain")
QUERY = 1  # the set of objects that holds only the query


class Terms(NamedTuple):
    """The constants of `rel`."""

    alpha: float  # the weight of shared images
    beta: float  # the weight of shared tags
    gamma: float  # the weight of nearness in the Hasse diagram
    sigma: float  # the gain for each level of depth
    tau: float  # the distance at which nearness is a half


@njit(cache=True, nogil=True)
def rel(extent_ratio: float, intent_ratio: float, depth_sum: int, distance: int, terms: Terms) -> float:
    """The article's Rel: the relatedness of two concepts.

    Args:
        extent_ratio: The number of images that they share, over the size of the larger extent.
        intent_ratio: The number of tags that they share, over the size of the larger intent.
        depth_sum: The sum of their depths.
        distance: The number of edges between them in the Hasse diagram.
        terms: The constants.
    """
    overlap = terms.alpha * extent_ratio + terms.beta * intent_ratio
    depth_gain = (1 + terms.sigma) ** depth_sum
    nearness = terms.gamma * terms.tau / (terms.tau + distance)
    return overlap * depth_gain + nearness


@njit(cache=True, nogil=True)
def relate(lattice: Lattice, terms: Terms) -> np.ndarray:
    """The relatedness of the lattice's first object to each of the others.

    Returns:
        (2, neighbours), with a row for each of `READINGS`. "own" is Rel between the smallest concepts of the two
        images. "chain" is Rel between the query's smallest concept and the smallest that holds both images, plus the
        best chain above the latter (`_best_chains`). It is 0 for two images that share no tag.
    """
    query_concept = smallest_concept(lattice, QUERY)
    distances = distances_from(lattice, query_concept)
    chain_sums = _best_chains(lattice, terms)

    neighbour_count = _set_size(lattice.extents[-1]) - 1
    relatedness = np.zeros((2, neighbour_count))
    for neighbour in range(neighbour_count):
        neighbour_concept = smallest_concept(lattice, _neighbour_bit(neighbour))
        distance = distances[neighbour_concept]
        relatedness[0, neighbour] = _concept_rel(lattice, query_concept, neighbour_concept, distance, terms)

        joint_concept = smallest_concept(lattice, QUERY | _neighbour_bit(neighbour))
        if lattice.intent_sizes[joint_concept] > 0:
            first_link = _concept_rel(lattice, query_concept, joint_concept, distances[joint_concept], terms)
            relatedness[1, neighbour] = first_link + chain_sums[joint_concept]
    return relatedness


def relate_all(first_tags: np.ndarray, neighbours: np.ndarray, bank_tags: csr_array, terms: Terms) -> np.ndarray:
    """`relate` for many queries, each in a lattice of its own.

    While a lattice would be too large, the farther half of its neighbours is dropped. Those get a relatedness of 0.

    Args:
        first_tags: (Q, T) booleans: the tags of the queries.
        neighbours: (Q, k) rows of the bank, nearest first. A query's rows may end in `NO_NEIGHBOUR`s.
        bank_tags: (N, T).
        terms: The constants of `rel`.

    Returns:
        (2, Q, k), in the order of `READINGS`.
    """
    relatedness = np.zeros((len(READINGS), *neighbours.shape))
    first_tags = np.ascontiguousarray(first_tags)  # another layout would be compiled anew
    neighbours = np.ascontiguousarray(neighbours)
    _relate_all(first_tags, neighbours, bank_tags.indptr, bank_tags.indices, terms, relatedness)
    return relatedness


@njit(cache=True, nogil=True)
def _relate_all(
    first_tags: np.ndarray, neighbours: np.ndarray, starts: np.ndarray, tags: np.ndarray, terms: Terms, out: np.ndarray
) -> None:
    """The tags of the bank's image `row` are `tags[starts[row] : starts[row + 1]]`."""
    for query, rows in enumerate(neighbours):
        columns = first_tags[query].astype(np.int64)  # 1 is the query's bit
        count = 0
        for row in rows:
            if row != NO_NEIGHBOUR:
                for tag in tags[starts[row] : starts[row + 1]]:
                    columns[tag] |= _neighbour_bit(count)
                count += 1

        lattice = lattice_of(columns[columns > 0], count + 1)
        while len(lattice.extents) == 0:
            count //= 2
            columns &= _neighbour_bit(count) - 1  # the query and the first `count` neighbours
            lattice = lattice_of(columns[columns > 0], count + 1)

        for reading, relatedness in enumerate(relate(lattice, terms)):
            for neighbour in range(count):
                out[reading, query, neighbour] = relatedness[neighbour]


@njit(cache=True, nogil=True)
def _best_chains(lattice: Lattice, terms: Terms) -> np.ndarray:
    """(C,): for each concept that holds the query, the largest sum of Rel along a path of edges that leads upwards.

    A path never enters a concept without tags.
    """
    sums = np.zeros(len(lattice.extents))
    for lower, upper in lattice.edges:  # from the top down, so the sum of `upper` is final
        if lattice.extents[lower] & QUERY and lattice.intent_sizes[upper] > 0:
            through_upper = _concept_rel(lattice, lower, upper, 1, terms) + sums[upper]
            sums[lower] = max(sums[lower], through_upper)
    return sums


@njit(cache=True, nogil=True)
def _concept_rel(lattice: Lattice, first: int, second: int, distance: int, terms: Terms) -> float:
    first_extent = lattice.extents[first]
    second_extent = lattice.extents[second]
    shared_images = _set_size(first_extent & second_extent)
    most_images = max(_set_size(first_extent), _set_size(second_extent))

    shared_tags = count_shared_attributes(lattice.columns, first_extent | second_extent)
    most_tags = max(lattice.intent_sizes[first], lattice.intent_sizes[second], 1)

    depth_sum = lattice.depths[first] + lattice.depths[second]
    return rel(shared_images / most_images, shared_tags / most_tags, depth_sum, distance, terms)


@njit(cache=True, nogil=True)
def _neighbour_bit(neighbour: int) -> int:
    """The set of objects that holds only this neighbour. The nearest is neighbour 0."""
    return 1 << (neighbour + 1)


@njit(cache=True, nogil=True)
def _set_size(objects: int) -> int:
    count = 0
    while objects:
        objects &= objects - 1  # clears the lowest bit
        count += 1
    return count
