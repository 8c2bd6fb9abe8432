import itertools

import clarabel
import numpy as np
import pytest
from hypothesis import given
from scipy import sparse

from espalier.metrics.voc import IGNORED, NOTHING
from rcnn_context.relations import RELATIONS, relations
from rcnn_context.structured import layouts
from rcnn_context.structured.class_pairs import ClassPairs
from rcnn_context.structured.cutting_planes import Planes, solve
from rcnn_context.structured.model import StructuredModel
from tests import twins

CLASSES = 2
PAIRS = ClassPairs.from_keys(np.arange(CLASSES**2), CLASSES)
DIMENSIONS = layouts.weight_count(PAIRS)


def table_relations(i, j):
    """The table in docs/rcnn_context.md, line by line."""
    width, height = i[2] - i[0], i[3] - i[1]
    dx, dy = abs((j[0] + j[2]) / 2 - (i[0] + i[2]) / 2), (j[1] + j[3]) / 2 - (i[1] + i[3]) / 2
    far = dx > 1.5 * width or abs(dy) > 1.5 * height
    on_top = dx < width / 2 and abs(dy) <= height / 2
    above, below = (not far and dx < width / 2 and side for side in (dy < -height / 2, dy > height / 2))
    next_to = not far and dx > width / 2 and abs(dy) < height / 2
    return [far, not far, on_top, above, below, next_to, twins.iou(i, j) > 0.5]


def random_image(seed, count=7):
    """On a coarse grid, so that boxes often lie exactly on a relation's boundary."""
    rng = np.random.default_rng(seed)
    boxes = np.stack([rng.integers(0, 8, (count, 2)), rng.integers(1, 6, (count, 2))], axis=1).cumsum(1).reshape(-1, 4)
    return boxes.astype(float), -np.sort(-rng.random(count)), rng.integers(0, CLASSES, count)


def psi(image, layout):
    boxes, scores, classes = image
    unary, pairs = np.zeros((2, CLASSES)), np.zeros((CLASSES, CLASSES, 7))
    for i in layout:
        unary[:, classes[i]] += scores[i], 1
    for i, j in itertools.permutations(layout, 2):
        pairs[classes[i], classes[j]] += table_relations(boxes[i], boxes[j])
    return np.concatenate([unary.ravel(), pairs.ravel()])


def loss(objects, layout):
    """Misses, false positives and duplicates."""
    claims = [objects[i] for i in layout if objects[i] != IGNORED]
    hits = len(set(claims) - {NOTHING})
    return len(set(objects[objects >= 0])) - hits + len(claims) - hits


def every_layout(count):
    return [layout for size in range(count + 1) for layout in itertools.combinations(range(count), size)]


def first_claims(objects):
    return [i for i, claimed in enumerate(objects) if claimed >= 0 and claimed not in objects[:i]]


def infer(image, weights):
    return layouts.layout_gains(*image, np.array([0, len(image[1])]), weights, PAIRS)


@given(twins.seeds)
def test_relations_follow_the_table(seed):
    for i, j in itertools.product(map(tuple, random_image(seed)[0]), repeat=2):
        assert [bool(relations(i, j) >> bit & 1) for bit in range(7)] == table_relations(i, j)


def test_a_rider_is_above_the_horse():
    bits = relations((0.0, 50.0, 100.0, 130.0), (35.0, 0.0, 65.0, 70.0))
    assert [name for bit, name in enumerate(RELATIONS) if bits >> bit & 1] == ["near", "above"]
    weights = np.zeros(DIMENSIONS)
    layouts.pair_weights(weights, CLASSES)[1, RELATIONS.index("above")] = 0.8
    assert StructuredModel(1, CLASSES, PAIRS.keys, weights, []).strongest_relations(("horse", "person"), 3) == [
        ("person above horse", 0.8)
    ]


@given(twins.seeds)
def test_gains_are_what_a_candidate_adds_to_the_layout(seed):
    image, weights = random_image(seed), np.random.default_rng(seed).normal(size=DIMENSIONS)
    gains = infer(image, weights)
    chosen = np.flatnonzero(gains > 0).tolist()
    score = psi(image, chosen) @ weights
    assert gains[chosen].sum() == pytest.approx(score)
    for other in np.flatnonzero(gains <= 0):
        assert gains[other] == pytest.approx(psi(image, [*chosen, other]) @ weights - score)


@pytest.mark.parametrize(("pair_spread", "least_share"), [(0, 1), (0.1, 0.8), (0.5, 0.5)])
def test_greedy_against_exhaustive_search(pair_spread, least_share):
    """`pytest -s` shows how often greedy finds the best layout."""
    agreements = []
    for seed in range(100):
        image, weights = random_image(seed), np.random.default_rng(seed).normal(size=DIMENSIONS)
        weights[2 * CLASSES :] *= pair_spread
        best = max(psi(image, layout) @ weights for layout in every_layout(7))
        ours = psi(image, np.flatnonzero(infer(image, weights) > 0)) @ weights
        assert ours <= best + 1e-9
        agreements.append(ours > best - 1e-9)
    print(f"pair weights of spread {pair_spread}: optimal in {np.mean(agreements):.0%}")
    assert np.mean(agreements) >= least_share


@given(twins.seeds)
def test_the_worst_layout_is_exact_without_pair_weights(seed):
    rng, image = np.random.default_rng(seed), random_image(seed)
    objects, weights = (
        rng.integers(IGNORED, 3, 7),
        np.pad(rng.normal(size=2 * CLASSES) / 4, (0, DIMENSIONS - 2 * CLASSES)),
    )
    weights[CLASSES : 2 * CLASSES] += rng.choice([-1, 0, 0.3])  # gains stay under 1: no object is ever worth finding
    weights[: 2 * CLASSES] = weights[: 2 * CLASSES].clip(max=0.49)
    is_target = np.isin(np.arange(7), first_claims(objects))
    *rows, losses = layouts.worst_layouts(*image, np.array([0, 7]), objects, is_target, weights, PAIRS)
    violation = losses[0] - (sparse.csr_array(tuple(rows), (1, DIMENSIONS)) @ weights)[0]

    def exact(layout):
        return loss(objects, layout) + (psi(image, layout) - psi(image, first_claims(objects))) @ weights

    # Greedy never pays for an object to charge for its duplicates, so compare with layouts that find none.
    assert violation == pytest.approx(
        max(exact(layout) for layout in every_layout(7) if all(objects[i] < 0 for i in layout))
    )


@given(twins.seeds)
def test_a_plane_belongs_to_a_real_layout_and_charges_duplicates(seed):
    rng, image = np.random.default_rng(seed), random_image(seed)
    objects, weights = rng.integers(IGNORED, 2, 7), rng.normal(0.3, 1, DIMENSIONS)
    is_target = np.isin(np.arange(7), first_claims(objects))
    layout = np.flatnonzero(layouts.greedy_layout(*image, objects, weights, PAIRS)[1])
    *rows, losses = layouts.worst_layouts(*image, np.array([0, 7]), objects, is_target, weights, PAIRS)
    assert losses[0] == loss(objects, layout)
    plane = sparse.csr_array(tuple(rows), (1, DIMENSIONS)).toarray()[0]
    np.testing.assert_allclose(plane, psi(image, first_claims(objects)) - psi(image, layout), atol=1e-12)


@pytest.mark.parametrize("c", [0.1, 2])
def test_cutting_planes_reach_a_general_solvers_optimum(c):
    rng, images = np.random.default_rng(0), [random_image(seed, count=5) for seed in range(12)]
    claims = [rng.integers(IGNORED, 3, 5) for _ in images]
    cases = list(zip(images, claims, strict=True))
    planes = np.array([[psi(p, first_claims(o)) - psi(p, layout) for layout in every_layout(5)] for p, o in cases])
    losses = np.array([[loss(objects, layout) for layout in every_layout(5)] for objects in claims], float)

    def exact_oracle(weights):
        worst = np.arange(12), (losses - planes @ weights).argmax(1)
        return Planes(sparse.csr_array(planes[worst]), losses[worst])

    ours = solve(exact_oracle, 12, DIMENSIONS, c, tolerance=1e-6)

    # The primal, with a slack for each image and every layout as a constraint.
    constraints = sparse.csc_matrix(-np.hstack([planes.reshape(-1, DIMENSIONS), np.eye(12).repeat(32, axis=0)]))
    quadratic, linear = sparse.diags([1.0] * DIMENSIONS + [0.0] * 12, format="csc"), np.repeat([0, c], [DIMENSIONS, 12])
    options = clarabel.DefaultSettings()
    options.verbose = False
    cones = [clarabel.NonnegativeConeT(losses.size)]
    reference = clarabel.DefaultSolver(
        quadratic, linear.astype(float), constraints, -losses.ravel(), cones, options
    ).solve()

    assert ours.gaps[-1] < 1e-6
    assert ours.objective == pytest.approx(reference.obj_val, rel=1e-5)
    np.testing.assert_allclose(ours.weights, reference.x[:DIMENSIONS], atol=0.02)
