"""Implications against counting by hand, and tags from their names on made-up embeddings."""

from itertools import combinations_with_replacement

import numpy as np
import torch
from hypothesis import given
from scipy.sparse import csr_array

from annotation import implications
from annotation.implications import Implications
from annotation.names import NameScorer
from tests import twins


def random_library(seed):
    rng = np.random.default_rng(seed)
    return rng.random((30, 5)) < 0.4, rng.uniform(0.11, 1, (30, 5))


@given(twins.seeds)
def test_support_and_confidence_are_counts(seed):
    tags, scores = random_library(seed)
    mined = Implications.from_state_dict(Implications.mine(csr_array(tags, dtype=np.float32), scores).state_dict())
    expected = set()
    for pair in combinations_with_replacement([1, 2, 3], 2):
        has_premise = tags[:, pair].all(1)
        if has_premise.sum() >= implications.LEAST_IMAGES:
            expected.add((tuple(sorted(set(pair))), 0, has_premise.sum(), tags[has_premise, 0].sum()))
    assert set(mined.about(0, np.arange(5) < 4)) == expected


@given(twins.seeds)
def test_an_image_is_left_out_of_its_own_lifts(seed):
    tags, scores = random_library(seed)
    table = csr_array(tags, dtype=np.float32)
    given_tags = tags & (np.arange(5) < 3)
    lifts = Implications.mine(table, scores).log_lifts(given_tags, own=(table, scores))
    for row in range(30):
        terms = []
        for pair in combinations_with_replacement(np.flatnonzero(given_tags[row]), 2):
            others = tags[:, pair].all(1) & (np.arange(30) != row)
            if others.sum() + 1 >= implications.LEAST_IMAGES:
                terms.append(np.log((tags[others].sum(0) + 3) / (scores[others].sum(0) + 3)))
        np.testing.assert_allclose(lifts[row], np.sum(terms, 0) / max(1, len(terms)) ** 0.5, atol=1e-5)


def test_a_pair_is_listed_only_where_it_says_more_than_its_tags():
    jet, runway, plane = range(3)
    tags = np.repeat([[1, 1, 1], [1, 0, 0], [0, 1, 0]], 20, axis=0)
    strongest = Implications.mine(csr_array(tags, dtype=np.float32), np.zeros(tags.shape)).strongest(0.8, 0.1)
    assert {rule[:2] for rule in strongest} == {((jet, runway), plane), ((plane,), jet), ((plane,), runway)}


def test_a_tag_without_photos_is_found_from_its_name():
    generator = torch.Generator().manual_seed(0)
    vectors = torch.eye(64)[:9]
    shown = torch.arange(270) % 9
    features = 0.1 * vectors[shown] + 0.01 * torch.randn(270, 64, generator=generator) + torch.eye(64)[-1]
    is_known = shown < 8
    tags = csr_array(np.eye(8, dtype=np.float32)[shown[is_known]])
    scorer = NameScorer.fit(vectors[:8], features[is_known], tags)
    assert ((scorer.new_scores(features, vectors[8:])[:, 0] >= scorer.threshold) == ~is_known).float().mean() > 0.98
    assert scorer.prior(features[is_known]).argmax(1).tolist() == shown[is_known].tolist()
