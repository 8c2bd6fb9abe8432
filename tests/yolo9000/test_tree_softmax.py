import numpy as np
import torch
from hypothesis import given
from torch.testing import assert_close

from tests import twins
from yolo9000.tree_softmax import TreeSoftmax


def test_probabilities_match_darknet(shared, tree9k):
    recorded = np.load(shared / "reference/darknet/tree9k.npz")
    softmax, logits = TreeSoftmax(tree9k), torch.from_numpy(recorded["logits"]).float()
    np.testing.assert_allclose(softmax.log_conditionals(logits).exp(), recorded["conditional"], atol=1e-5)
    np.testing.assert_allclose(softmax(logits).exp(), recorded["absolute"], atol=1e-5)


def test_a_label_of_the_9k_tree_reads_few_rows(tree9k):
    rows = TreeSoftmax(tree9k).path_rows(torch.arange(len(tree9k)))
    counts = (rows.levels < rows.level_count - 1).sum(1)
    assert (round(counts.float().mean().item()), counts.max()) == (108, 221)


@given(twins.seeds)
def test_probabilities_follow_the_formula(seed):
    tree = twins.random_tree(seed)
    logits = 4 * torch.randn(2, 3, len(tree), generator=torch.Generator().manual_seed(seed))
    absolute = TreeSoftmax(tree)(logits).exp()
    assert_close(absolute, twins.probabilities(tree, logits))
    leaves = np.setdiff1d(np.arange(len(tree)), tree.parents)
    assert_close(absolute[..., leaves].sum(-1), torch.ones(2, 3))


@given(twins.seeds)
def test_path_rows_are_the_path_and_its_siblings(seed):
    tree = twins.random_tree(seed)
    rows = TreeSoftmax(tree).path_rows(torch.arange(len(tree)))
    for label in range(len(tree)):
        path = twins.ancestry(tree, label)
        assert rows.nodes[label][rows.on_path[label]].tolist() == path
        read = rows.nodes[label][rows.levels[label] < rows.level_count - 1].tolist()
        assert sorted(read) == [node for node in range(len(tree)) if tree.parents[node] in tree.parents[path]]
