"""The concept lattice of a formal context, and its Hasse diagram.

A set of objects is an integer with a bit for each. A context is its columns: for each attribute, the objects that have
it. The extents of the concepts are then all the intersections of columns.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from espalier.errors import UserError

MAX_OBJECTS = 63
MAX_CONCEPTS = 20_000  # 51 images of Corel5k make about 100. n objects can make 2^n


class Lattice(NamedTuple):
    """C concepts, each before all that lie above it: the bottom is the first and the top the last."""

    columns: np.ndarray  # (attributes,)
    extents: np.ndarray  # (C,)
    intent_sizes: np.ndarray  # (C,)
    edges: np.ndarray  # (E, 2) a concept and one directly above it, from the top down
    depths: np.ndarray  # (C,) 1 at the top, and one more than the deepest upper neighbour's

    def objects(self, concept: int) -> list[int]:
        return [bit for bit in range(MAX_OBJECTS) if self.extents[concept] >> bit & 1]

    def attributes(self, concept: int) -> list[int]:
        return np.flatnonzero(self.columns & self.extents[concept] == self.extents[concept]).tolist()


def concept_lattice(context: np.ndarray) -> Lattice:
    """Of a table (objects, attributes) that says which object has which attribute."""
    if not 0 < len(context) <= MAX_OBJECTS:
        raise UserError(f"A context has from 1 to {MAX_OBJECTS} objects, not {len(context):,}.")
    lattice = lattice_of((1 << np.arange(len(context))) @ np.asarray(context, bool), len(context))
    if not len(lattice.extents):
        raise UserError(f"This context makes a lattice of more than {MAX_CONCEPTS:,} concepts. Use fewer objects.")
    return lattice


@njit(cache=True, nogil=True)
def lattice_of(columns: np.ndarray, object_count: int) -> Lattice:
    """It has no concepts at all if it would have more than `MAX_CONCEPTS`."""
    extents = _intersections(columns, object_count)
    intent_sizes = np.array([shared_attributes(columns, extent) for extent in extents])
    depths, arrivals = np.ones_like(extents), np.zeros_like(extents)
    edges, edge_count = np.empty((len(extents) * object_count, 2), np.int64), 0
    # Each attribute that a concept lacks leads to one below it. That one is directly below if every attribute which
    # it adds leads there (Lindig, 2000).
    below = np.empty_like(columns)
    for upper in range(len(extents) - 1, -1, -1):
        for attribute, column in enumerate(columns):
            common = extents[upper] & column
            lower = below[attribute] = np.searchsorted(extents, common) if common else 0
            arrivals[lower] += 1
            if arrivals[lower] == intent_sizes[lower] - intent_sizes[upper]:
                edges[edge_count, 0], edges[edge_count, 1] = lower, upper
                edge_count += 1
                depths[lower] = max(depths[lower], depths[upper] + 1)
        for lower in below:
            arrivals[lower] = 0
    return Lattice(columns, extents, intent_sizes, edges[:edge_count], depths)


@njit(cache=True, nogil=True)
def _intersections(columns: np.ndarray, object_count: int) -> np.ndarray:
    """In rising order, which puts a set before its supersets."""
    extents = [(1 << object_count) - 1]
    known = {extents[0]: 0}
    for column in columns:
        for index in range(len(extents)):
            common = extents[index] & column
            if known.setdefault(common, len(extents)) == len(extents):
                extents.append(common)
        if len(extents) > MAX_CONCEPTS:
            return columns[:0].copy()
    return np.sort(np.array(extents))


@njit(cache=True, nogil=True)
def shared_attributes(columns: np.ndarray, objects: int) -> int:
    """How many attributes all these objects have."""
    count = 0
    for column in columns:
        count += column & objects == objects
    return count


@njit(cache=True, nogil=True)
def smallest_concept(lattice: Lattice, objects: int) -> int:
    """The lowest concept that holds these objects."""
    extent = lattice.extents[-1]
    for column in lattice.columns:
        if column & objects == objects:
            extent &= column
    return int(np.searchsorted(lattice.extents, extent))


@njit(cache=True, nogil=True)
def distances_from(lattice: Lattice, concept: int) -> np.ndarray:
    """The shortest path in the diagram, up or down, to each concept."""
    distances = np.full(len(lattice.extents), -1)
    distances[concept], reached, steps = 0, 1, 0
    while reached < len(distances):
        for edge in lattice.edges:
            for side in range(2):
                if distances[edge[side]] == steps and distances[edge[1 - side]] < 0:
                    distances[edge[1 - side]] = steps + 1
                    reached += 1
        steps += 1
    return distances
