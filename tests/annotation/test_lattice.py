import itertools

import concepts
import numpy as np
import pytest
from hypothesis import given
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

from annotation.completion import ARTICLE_TERMS
from annotation.diagram import draw_hasse
from annotation.lattice import MAX_OBJECTS, concept_lattice
from annotation.relatedness import rel, relate, relate_all
from espalier.errors import UserError
from tests.twins import seeds


def random_context(seed, most=10):
    rng = np.random.default_rng(seed)
    return rng.random(rng.integers(1, most, 2)) < rng.choice([0.1, 0.3, 0.6, 0.9])


def reference_lattice(context):
    objects = [f"o{row}" for row in range(context.shape[0])]
    attributes = [f"a{column}" for column in range(context.shape[1])]
    return concepts.Context(objects, attributes, list(map(tuple, context.tolist()))).lattice


def numbers(names):
    return tuple(int(name[1:]) for name in names)


@pytest.mark.parametrize(
    ("extents", "intents", "depths", "distance", "expected"),
    [(1 / 2, 3 / 6, 3 + 4, 1, 0.737), (0, 1 / 6, 4 + 4, 2, 0.257), (2 / 4, 1 / 3, 2 + 3, 1, 0.585)],
)
def test_the_articles_worked_values(extents, intents, depths, distance, expected):
    assert rel(float(extents), intents, depths, distance, ARTICLE_TERMS) == pytest.approx(expected, abs=0.002)


def test_a_chain_with_the_articles_shape_sums_to_its_value():
    rows = ["abcdef", "abc", "a", "a", "g"]
    lattice = concept_lattice(np.array([[tag in row for tag in "abcdefg"] for row in rows]))
    assert relate(lattice, ARTICLE_TERMS)[1, 0] == pytest.approx(1.322, abs=0.002)


@pytest.mark.parametrize("shape", [None, (16, 30), (51, 60), (MAX_OBJECTS, 12)])
@given(seeds)
def test_concepts_and_edges_equal_the_concepts_packages(shape, seed):
    context = random_context(seed) if shape is None else np.random.default_rng(seed).random(shape) < 3 / shape[1]
    lattice = concept_lattice(context)
    reference = reference_lattice(context)
    extents = [tuple(lattice.objects(concept)) for concept in range(len(lattice.extents))]
    intents = [tuple(lattice.attributes(concept)) for concept in range(len(lattice.extents))]
    expected_concepts = [(numbers(concept.extent), numbers(concept.intent)) for concept in reference]
    assert sorted(zip(extents, intents, strict=True)) == sorted(expected_concepts)

    expected_edges = []
    for lower in reference:
        expected_edges += [(numbers(lower.extent), numbers(upper.extent)) for upper in lower.upper_neighbors]
    assert sorted((extents[lower], extents[upper]) for lower, upper in lattice.edges) == sorted(expected_edges)


def slow_relatedness(context):
    """From the specification, on the other package's lattice."""
    lattice = reference_lattice(context)
    joined = np.array([[upper in lower.upper_neighbors for upper in lattice] for lower in lattice])
    distances = shortest_path(joined, directed=False)

    def depth(concept):
        return 1 + max(map(depth, concept.upper_neighbors), default=0)

    def ratio(first, second):
        return len(set(first) & set(second)) / max(len(first), len(second), 1)

    def between(a, b):
        overlap = 0.25 * ratio(a.extent, b.extent) + 0.25 * ratio(a.intent, b.intent)
        return overlap * 1.1 ** (depth(a) + depth(b)) + 0.5 / (1 + distances[a.index, b.index])

    def chains(concept):
        yield [concept]
        for upper in concept.upper_neighbors:
            yield from ([concept, *rest] for rest in chains(upper) if upper.intent)

    query = lattice["o0",]
    own = []
    chain = []
    for neighbour in range(1, len(context)):
        both = lattice["o0", f"o{neighbour}"]
        own.append(between(query, lattice[f"o{neighbour}",]))
        sums = [sum(itertools.starmap(between, itertools.pairwise([query, *way]))) for way in chains(both)]
        chain.append(max(sums) if both.intent else 0)
    return [own, chain]


@given(seeds)
def test_both_readings_equal_their_slow_twin(seed):
    context = random_context(seed, most=8)
    np.testing.assert_allclose(relate(concept_lattice(context), ARTICLE_TERMS), slow_relatedness(context), atol=1e-9)


@given(seeds)
def test_a_batch_relates_each_image_in_its_own_context(seed):
    rng = np.random.default_rng(seed)
    bank = rng.random((20, 9)) < 0.3
    first = rng.random((4, 9)) < 0.3
    rows = np.where(np.arange(5) < rng.integers(0, 6, (4, 1)), rng.integers(0, 20, (4, 5)), -1)
    related = relate_all(first, rows, csr_array(bank), ARTICLE_TERMS)
    for query, neighbours in enumerate(rows):
        context = np.vstack([first[query], bank[neighbours[neighbours >= 0]]])
        expected = relate(concept_lattice(context[:, context.any(0)]), ARTICLE_TERMS)
        np.testing.assert_allclose(related[:, query], np.pad(expected, ((0, 0), (0, (neighbours < 0).sum()))))


def test_a_context_that_would_explode_is_refused():
    every_subset = ~np.eye(60, dtype=bool)
    with pytest.raises(UserError, match="more than 20,000 concepts"):
        concept_lattice(every_subset)
    related = relate_all(every_subset[:1], np.arange(1, 41)[None], csr_array(every_subset), ARTICLE_TERMS)
    assert (related[0, 0] > 0).tolist() == [True] * 10 + [False] * 30
    with pytest.raises(UserError, match="63 objects"):
        concept_lattice(np.ones((64, 2)))


@pytest.mark.parametrize(("tag_lists", "rows"), [([[]], 1), ([["a"], ["a", "$b$"], ["c"]], 4)])
def test_the_diagram_has_a_row_for_each_depth(tag_lists, rows):
    assert round(draw_hasse(tag_lists).height / 110) == rows
