"""The concept lattice of a formal context, and its Hasse diagram.

A formal context is a table that says which objects (here images) have which attributes (here tags). A concept is a
set of objects, its extent, with the set of attributes that they all have, its intent, such that no other object has all
of those attributes. A concept lies above another if its extent holds the other's. The Hasse diagram joins each concept
to those directly above it.

A set of objects is stored as an integer with a bit for each object. A context is stored as its columns: for each
attribute, the set of objects that have it. The extents of the concepts are then all the intersections of columns.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from espalier.errors import UserError

MAX_OBJECTS = 63  # the bits of a positive int64
MAX_CONCEPTS = 20_000  # 51 images of Corel5k make about 100, but n objects can make 2^n


class Lattice(NamedTuple):
    """C concepts. Each comes before all that lie above it, so the bottom is the first and the top is the last."""

    columns: np.ndarray  # (attributes,) the context
    extents: np.ndarray  # (C,)
    intent_sizes: np.ndarray  # (C,)
    edges: np.ndarray  # (E, 2) a concept and one directly above it, listed from the top down
    depths: np.ndarray  # (C,) 1 for the top. Any other is one deeper than the deepest concept directly above it

    def objects(self, concept: int) -> list[int]:
        """The concept's extent, as rows of the context."""
        extent = self.extents[concept]
        return [row for row in range(MAX_OBJECTS) if extent & (1 << row)]

    def attributes(self, concept: int) -> list[int]:
        """The concept's intent, as columns of the context."""
        extent = self.extents[concept]
        return np.flatnonzero((self.columns & extent) == extent).tolist()


def concept_lattice(context: np.ndarray) -> Lattice:
    """The lattice of a table (objects, attributes) of booleans that says which object has which attribute."""
    object_count = len(context)
    if not 0 < object_count <= MAX_OBJECTS:
        raise UserError(f"A context has from 1 to {MAX_OBJECTS} objects, not {object_count:,}.")
    bits = 1 << np.arange(object_count)
    columns = bits @ np.asarray(context, bool)
    lattice = lattice_of(columns, object_count)
    if len(lattice.extents) == 0:
        raise UserError(f"This context makes a lattice of more than {MAX_CONCEPTS:,} concepts. Use fewer objects.")
    return lattice


@njit(cache=True, nogil=True)
def lattice_of(columns: np.ndarray, object_count: int) -> Lattice:
    """The lattice of a context that is stored as columns. It has no concepts if it would exceed `MAX_CONCEPTS`."""
    extents = _intersections(columns, object_count)
    intent_sizes = np.array([count_shared_attributes(columns, extent) for extent in extents])
    depths = np.ones_like(extents)
    edges = np.empty((len(extents) * object_count, 2), np.int64)
    edge_count = 0

    # Adding an attribute to a concept leads to a concept below it. That one is directly below if every attribute which
    # it has in addition leads there (Lindig, 2000).
    destinations = np.empty_like(columns)  # the concept to which each attribute leads
    arrivals = np.zeros_like(extents)  # how many attributes have led to each concept
    for upper in range(len(extents) - 1, -1, -1):
        for attribute, column in enumerate(columns):
            extent = extents[upper] & column
            lower = np.searchsorted(extents, extent) if extent else 0
            destinations[attribute] = lower
            arrivals[lower] += 1
            if arrivals[lower] == intent_sizes[lower] - intent_sizes[upper]:
                edges[edge_count, 0] = lower
                edges[edge_count, 1] = upper
                edge_count += 1
                depths[lower] = max(depths[lower], depths[upper] + 1)
        for lower in destinations:
            arrivals[lower] = 0
    return Lattice(columns, extents, intent_sizes, edges[:edge_count], depths)


@njit(cache=True, nogil=True)
def _intersections(columns: np.ndarray, object_count: int) -> np.ndarray:
    """All intersections of columns in rising order, which puts a set before its supersets. Empty if too many."""
    all_objects = (1 << object_count) - 1
    extents = [all_objects]
    positions = {all_objects: 0}
    for column in columns:
        for index in range(len(extents)):
            extent = extents[index] & column
            is_new = positions.setdefault(extent, len(extents)) == len(extents)
            if is_new:
                extents.append(extent)
        if len(extents) > MAX_CONCEPTS:
            return columns[:0].copy()
    return np.sort(np.array(extents))


@njit(cache=True, nogil=True)
def count_shared_attributes(columns: np.ndarray, objects: int) -> int:
    """How many attributes all these objects have."""
    count = 0
    for column in columns:
        count += (column & objects) == objects
    return count


@njit(cache=True, nogil=True)
def smallest_concept(lattice: Lattice, objects: int) -> int:
    """The lowest concept whose extent holds these objects."""
    extent = lattice.extents[-1]
    for column in lattice.columns:
        if (column & objects) == objects:
            extent &= column
    return int(np.searchsorted(lattice.extents, extent))


@njit(cache=True, nogil=True)
def distances_from(lattice: Lattice, concept: int) -> np.ndarray:
    """(C,): the number of edges on the shortest path to each concept. A path may go both up and down."""
    distances = np.full(len(lattice.extents), -1)
    distances[concept] = 0
    reached_count = 1
    distance = 0
    while reached_count < len(distances):
        for edge in lattice.edges:
            for side in range(2):
                start = edge[side]
                end = edge[1 - side]
                if distances[start] == distance and distances[end] < 0:
                    distances[end] = distance + 1
                    reached_count += 1
        distance += 1
    return distances
