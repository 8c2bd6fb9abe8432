import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from scipy.sparse import csr_array
from sklearn import metrics as sk
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from torch.testing import assert_close

from annotation.completion import ARTICLE_TERMS, Choice, Completion, Evidence
from annotation.lattice import concept_lattice
from annotation.neighbours import Bank
from annotation.relatedness import relate
from annotation.taggers.kernel import KernelSettings
from annotation.taggers.kernel_head import MIN_VARIANCE, fit_kernel_head
from annotation.taggers.regions import Regions, normalized_cut
from annotation.taggers.vgg import Vgg
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.metrics import tags as tag_metrics
from espalier.settings.components import shipped_config
from espalier.vision.images import DecodedImage
from tests.twins import seeds


def random_bank(seed, count=40):
    rng = np.random.default_rng(seed)
    features = torch.tensor(rng.normal(size=(count, 12)) * np.geomspace(3, 0.3, 12), dtype=torch.float32)
    return rng, features, rng.random((count, 8)) < 0.3


@given(seeds)
def test_metrics_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    targets = rng.random((30, 12)) < 0.25
    scores = rng.random((30, 12)).round(1)
    weights = rng.random((2, 30))
    targets[np.arange(30), np.arange(30) % 11] = True
    targets[:, 11] = False
    chosen = np.argsort(-scores)[:, :3]
    table = np.zeros_like(targets)
    np.put_along_axis(table, chosen, True, 1)
    for draw, weight in ((..., None), (1, weights[1])):
        asked = {"zero_division": 0, "sample_weight": weight}
        given_weights = None if weight is None else weights
        expected = sk.precision_recall_fscore_support(targets, table, labels=range(11), **asked)[:2]
        np.testing.assert_allclose(
            [values[draw] for values in tag_metrics.per_tag(chosen, targets, given_weights)], expected
        )
        expected = sk.precision_recall_fscore_support(targets, table, average="samples", **asked)[:2]
        np.testing.assert_allclose(
            [values[draw] for values in tag_metrics.per_image(chosen, targets, given_weights)[:2]], expected
        )
    assert tag_metrics.roc_auc(scores, targets) == pytest.approx(sk.roc_auc_score(targets[:, :11], scores[:, :11]))
    assert tag_metrics.mean_average_precision(scores, targets) == pytest.approx(
        sk.average_precision_score(targets[:, :11], scores[:, :11])
    )


@given(seeds)
def test_two_fifths_of_the_tags_are_hidden(seed):
    targets = np.random.default_rng(seed).random((50, 9)) < 0.35
    hidden = tag_metrics.hide_tags(targets, seed)
    assert not (hidden & ~targets).any()
    assert hidden.sum(1).tolist() == [round(0.4 * count) for count in targets.sum(1)]
    assert (hidden != tag_metrics.hide_tags(targets, seed + 1)).any()


@pytest.mark.parametrize("size", [9, 30], ids=["fewer images than features", "more"])
@given(seeds)
def test_neighbours_are_the_nearest_by_cosine_after_pca(size, seed):
    _, features, tags = random_bank(seed)
    neighbours = Bank.from_state_dict(Bank.fit(features[:size], tags[:size]).state_dict()).nearest(features[size:], 4)
    points = PCA(0.8, svd_solver="full").fit(features[:size]).transform(features)
    cosines = sk.pairwise.cosine_similarity(points[size:], points[:size])
    np.testing.assert_allclose(neighbours.similarities, -np.sort(-cosines)[:, :4], atol=1e-3)
    np.testing.assert_allclose(np.take_along_axis(cosines, neighbours.rows, 1), neighbours.similarities, atol=1e-3)


def test_no_image_is_its_own_neighbour_nor_is_its_copy():
    _, features, tags = random_bank(0, count=6)
    features[5] = features[0]
    identities = torch.tensor([0, 1, 2, 3, 4, 0])
    bank = Bank.fit(features, tags, identities=identities)
    evidence = Evidence(features, np.ones((6, 8)) / 8, np.zeros((6, 8), bool), identities=identities)
    rows = Completion(bank, evidence, 10).nearest.rows
    assert (rows >= 0).any()
    assert not ((identities.numpy()[rows] == identities.numpy()[:, None]) & (rows >= 0)).any()


@pytest.mark.parametrize("reading", [None, "own", "chain"])
@given(seeds)
def test_scores_follow_the_specification(reading, seed):
    rng, features, tags = random_bank(seed)
    bank = Bank.fit(features[3:], tags[3:])
    network = rng.dirichlet(np.ones(8), 3)
    known = rng.random((3, 8)) < 0.2
    completion = Completion(bank, Evidence(features[:3], network, known), most_neighbours=9)
    choice = Choice(neighbours=6, first_tags=2, reading=reading, fusion=0.4)
    scores = completion.scores(choice)
    for query, (rows, similarities) in enumerate(zip(*bank.nearest(features[:3], 6), strict=True)):
        is_near = similarities > similarities[0] / 2
        neighbour_tags = tags[3:][rows[is_near]]
        network_scores = network[query] * ~known[query]
        first_tags = known[query] | (network_scores >= np.sort(network_scores)[-2])
        context = np.vstack([first_tags, neighbour_tags])
        own, chain = relate(concept_lattice(context[:, context.any(0)]), ARTICLE_TERMS)
        votes = similarities[is_near] * {None: 1, "own": own, "chain": chain}[reading]
        support = votes @ neighbour_tags * ~known[query]
        support = support / (support.sum() or 1)
        expected = 0.6 * network_scores + 0.4 * network_scores.sum() * support * (support > 0.01)
        np.testing.assert_allclose(scores[query], expected, atol=1e-5)
    assert not np.take_along_axis(known, completion.ranked(scores, choice, 1), 1).any()


def test_at_sharpness_0_a_neighbour_that_is_too_far_has_no_vote():
    features = torch.tensor([[-1.0, 0.0], [1.0, 0.1], [1.0, -0.1]])
    bank = Bank.fit(features, np.eye(3, dtype=bool))
    evidence = Evidence(torch.tensor([[1.0, 0.0]]), np.full((1, 3), 1 / 3), np.zeros((1, 3), bool))
    choice = Choice(neighbours=3, first_tags=1, reading=None, fusion=1, sharpness=0)
    assert Completion(bank, evidence, most_neighbours=3).support(choice).tolist() == [[0, 0.5, 0.5]]


def test_tags_above_their_threshold_rank_first_and_frequent_ones_follow():
    frequent, rare, other_rare = range(3)
    tags = np.array([[1, 1, 0], [1, 0, 1], [1, 0, 0], [1, 0, 0]], bool)
    features = torch.eye(4)
    evidence = Evidence(features[:1], network=np.array([[0.2, 0.15, 0.3]]), given=np.zeros((1, 3), bool))
    completion = Completion(Bank.fit(features, tags), evidence, most_neighbours=1)
    choice = Choice(neighbours=1, first_tags=1, reading=None, fusion=0, tag_thresholds=(0.5, 0.1, 0.5))
    scores = completion.scores(choice)
    assert completion.ranked(scores, choice, 3).tolist() == [[rare, frequent, other_rare]]
    assert completion.ranked(scores, choice.ranking_by_score(), 3).tolist() == [[other_rare, frequent, rare]]


def test_the_kernel_head_is_kernel_ridge_and_leaves_images_out_exactly():
    _, features, tags = random_bank(1)
    settings = KernelSettings(**shipped_config("model/annotation")["kernel"] | {"ridge": 0.05, "conditioning": 0.8})
    table = csr_array(tags, dtype=np.float32)
    head, left_out = fit_kernel_head(features, torch.ones(12), table, torch.arange(40), settings)
    points = head.embed(features).numpy()
    mean = tags.mean(0)

    def reference(rows, queries):
        model = KernelRidge(alpha=0.05, kernel="rbf", gamma=settings.sharpness / 2)
        return model.fit(points[rows], tags[rows] - mean).predict(queries) + mean

    scores = head.unconditioned(features, torch.tensor(-points)).clamp(0, 1)
    np.testing.assert_allclose(scores, reference(np.arange(40), -points).clip(0, 1), atol=0.01)
    refitted = [reference(np.arange(40) != row, points[row : row + 1])[0] for row in range(40)]
    np.testing.assert_allclose(left_out, refitted, atol=0.01)

    known = torch.tensor(tags) & (torch.arange(8) < 3)
    errors = torch.tensor(tags).float() - left_out
    for row in range(40):
        others = errors[torch.arange(40) != row]
        covariance = others.T @ others / 40
        shift = known[row] * (1 - left_out[row]) / (covariance.diagonal() + MIN_VARIANCE) @ covariance
        expected = (left_out[row] + 0.8 * shift).clamp(0, 1)
        assert_close(head.conditioned(left_out, known, errors)[row], expected, atol=1e-4, rtol=0)


@given(seeds)
def test_the_normalized_cut_parts_two_clusters_at_the_stated_cost(seed):
    rng = np.random.default_rng(seed)
    cluster = rng.permutation(12) < rng.integers(3, 9)
    affinity = rng.uniform(0.5, 1, (12, 12)) * np.where(cluster == cluster[:, None], 1, 0.02)
    affinity += affinity.T
    cost, side = normalized_cut(affinity)
    assert len(set(side == cluster)) == 1
    cut = affinity[side][:, ~side].sum()
    assert cost == pytest.approx(cut / affinity[side].sum() + cut / affinity[~side].sum())


def test_regions_find_a_thing_on_a_plain_ground():
    regions = Regions(**shipped_config("model/annotation")["regions"])
    pixels = np.full((128, 192, 3), 200, np.uint8)
    pixels[32:96, 96:168] = 200, 30, 30
    assert np.abs(regions(DecodedImage(pixels, (192, 128))) - (0.5, 0.25, 0.875, 0.75)).max(1).min() < 0.03
    for height, width in ((1, 1), (2, 900), (9, 9)):
        assert len(regions(DecodedImage(np.zeros((height, width, 3), np.uint8), (width, height)))) >= 1


@pytest.mark.parametrize(("depth", "batch_norm"), [(19, False), (16, True)])
def test_vgg_loads_torchvisions_files_and_computes_the_same(monkeypatch, depth, batch_norm):
    vgg = torchvision.models.vgg
    name = f"vgg{depth}_bn" if batch_norm else f"vgg{depth}"
    filters = [count if count == "M" else count // 8 for count in vgg.cfgs["E" if depth == 19 else "D"]]
    with torch.device("meta"):
        reference = vgg.VGG(torch.nn.Identity())
        reference_shapes = [weight.shape for weight in getattr(vgg, name)().parameters()]
        full_size = Vgg(depth=depth, batch_norm=batch_norm, width=1, grid=7, dropout=0.5, weights=None)
    assert [weight.shape for weight in full_size.parameters()] == reference_shapes[:-2]
    reference.features = vgg.make_layers(filters, batch_norm)
    reference.classifier = reference.classifier[:-1]
    reference.classifier[0] = torch.nn.Linear(64 * 49, 512)
    reference.classifier[3] = torch.nn.Linear(512, 512)
    for parameter in reference.parameters():
        parameter.data *= 2.4 if parameter.ndim > 1 else 1
    torch.save(reference.state_dict(), "vgg.pth")
    asked = []
    monkeypatch.setattr(
        torch.hub,
        "download_url_to_file",
        lambda url, path, **_: (asked.append(url), torch.save(reference.state_dict(), path)),
    )

    network = Vgg(depth=depth, batch_norm=batch_norm, width=0.125, grid=7, dropout=0.5, weights="pretrained").eval()
    network.load_pretrained(Cache("cache"))
    images = torch.rand(1, 3, 224, 224)
    assert f"/{name}-" in asked[0]
    assert_close(network.summary(images), reference.eval()(network.standardise(images)), atol=1e-3, rtol=1e-3)
    with pytest.raises(UserError, match="VGG"):
        Vgg(depth=35 - depth, batch_norm=False, width=0.125, grid=7, dropout=0, weights="vgg.pth").load_pretrained(
            Cache()
        )
