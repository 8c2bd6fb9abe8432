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
from annotation.taggers.kernel_head import MIN_VARIANCE, KernelSettings, fit_kernel_head
from annotation.taggers.regions import Regions, normalized_cut
from annotation.taggers.vgg import Vgg
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.metrics import tags as ours
from espalier.settings.components import shipped_config
from espalier.vision.images import DecodedImage
from tests.twins import seeds


def random_bank(seed, count=40):
    rng = np.random.default_rng(seed)
    features = torch.tensor(rng.normal(size=(count, 12)) * np.geomspace(3, 0.3, 12), dtype=torch.float32)
    return rng, features, rng.random((count, 8)) < 0.3


@given(seeds)
def test_figures_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth, scores, weights = rng.random((30, 12)) < 0.25, rng.random((30, 12)).round(1), rng.random((2, 30))
    truth[np.arange(30), np.arange(30) % 11], truth[:, 11] = True, False
    chosen, table = np.argsort(-scores)[:, :3], np.zeros_like(truth)
    np.put_along_axis(table, chosen, True, 1)
    for draw, weight in ((..., None), (1, weights[1])):
        asked = {"zero_division": 0, "sample_weight": weight}
        given_weights = None if weight is None else weights
        expected = sk.precision_recall_fscore_support(truth, table, labels=range(11), **asked)[:2]
        np.testing.assert_allclose([one[draw] for one in ours.per_tag(chosen, truth, given_weights)], expected)
        expected = sk.precision_recall_fscore_support(truth, table, average="samples", **asked)[:2]
        np.testing.assert_allclose([one[draw] for one in ours.per_image(chosen, truth, given_weights)[:2]], expected)
    assert ours.roc_auc(scores, truth) == pytest.approx(sk.roc_auc_score(truth[:, :11], scores[:, :11]))
    assert ours.mean_average_precision(scores, truth) == pytest.approx(
        sk.average_precision_score(truth[:, :11], scores[:, :11])
    )


@given(seeds)
def test_two_fifths_of_the_tags_are_hidden(seed):
    truth = np.random.default_rng(seed).random((50, 9)) < 0.35
    hidden = ours.hide_tags(truth, seed)
    assert not (hidden & ~truth).any()
    assert hidden.sum(1).tolist() == [round(0.4 * count) for count in truth.sum(1)]
    assert (hidden != ours.hide_tags(truth, seed + 1)).any()


@pytest.mark.parametrize("size", [9, 30], ids=["fewer images than features", "more"])
@given(seeds)
def test_neighbours_are_the_nearest_by_cosine_after_pca(size, seed):
    _, features, tags = random_bank(seed)
    found = Bank.from_state_dict(Bank.fit(features[:size], tags[:size]).state_dict()).nearest(features[size:], 4)
    points = PCA(0.8, svd_solver="full").fit(features[:size]).transform(features)
    cosines = sk.pairwise.cosine_similarity(points[size:], points[:size])
    np.testing.assert_allclose(found.similarities, -np.sort(-cosines)[:, :4], atol=1e-3)
    np.testing.assert_allclose(np.take_along_axis(cosines, found.rows, 1), found.similarities, atol=1e-3)


def test_no_image_is_its_own_neighbour_nor_is_its_copy():
    _, features, tags = random_bank(0, count=6)
    features[5], identities = features[0], torch.tensor([0, 1, 2, 3, 4, 0])
    bank = Bank.fit(features, tags, identities=identities)
    evidence = Evidence(features, np.ones((6, 8)) / 8, np.zeros((6, 8), bool), identities=identities)
    rows = Completion(bank, evidence, 10).nearest.rows
    assert (rows >= 0).any()
    assert not ((identities.numpy()[rows] == identities.numpy()[:, None]) & (rows >= 0)).any()


@pytest.mark.parametrize("reading", [None, "own", "chain"])
@given(seeds)
def test_scores_follow_the_specification(reading, seed):
    rng, features, tags = random_bank(seed)
    bank, network, known = Bank.fit(features[3:], tags[3:]), rng.dirichlet(np.ones(8), 3), rng.random((3, 8)) < 0.2
    completion, choice = Completion(bank, Evidence(features[:3], network, known), 9), Choice(6, 2, reading, 0.4)
    scores = completion.scores(choice)
    for query, (rows, similarities) in enumerate(zip(*bank.nearest(features[:3], 6), strict=True)):
        near, own = similarities > similarities[0] / 2, network[query] * ~known[query]
        theirs = tags[3:][rows[near]]
        context = np.vstack([known[query] | (own >= np.sort(own)[-2]), theirs])
        related = relate(concept_lattice(context[:, context.any(0)]), ARTICLE_TERMS)
        support = (
            similarities[near] * {None: 1, "own": related[0], "chain": related[1]}[reading] @ theirs * ~known[query]
        )
        support = support / (support.sum() or 1)
        np.testing.assert_allclose(scores[query], 0.6 * own + 0.4 * own.sum() * support * (support > 0.01), atol=1e-5)
    assert not np.take_along_axis(known, completion.ranked(scores, choice, 1), 1).any()


def test_the_kernel_head_is_kernel_ridge_and_leaves_images_out_exactly():
    _, features, tags = random_bank(1)
    settings = KernelSettings(**shipped_config("model/annotation")["kernel"])
    table, nothing = csr_array(tags, dtype=np.float32), torch.zeros(40, 8, dtype=torch.bool)
    head, left_out = fit_kernel_head(features, torch.ones(12), table, torch.arange(40), settings)
    points, mean = head.embed(features).numpy(), tags.mean(0)

    def theirs(rows, queries):
        model = KernelRidge(alpha=settings.ridge, kernel="rbf", gamma=settings.sharpness / 2)
        return model.fit(points[rows], tags[rows] - mean).predict(queries) + mean

    np.testing.assert_allclose(
        head(torch.tensor(-points), nothing), theirs(np.arange(40), -points).clip(0, 1), atol=0.01
    )
    refitted = [theirs(np.arange(40) != row, points[row : row + 1])[0] for row in range(40)]
    np.testing.assert_allclose(left_out, refitted, atol=0.01)

    known, errors = torch.tensor(tags) & (torch.arange(8) < 3), torch.tensor(tags).float() - left_out
    for row in range(40):
        others = errors[torch.arange(40) != row]
        covariance = others.T @ others / 40
        shift = known[row] * (1 - left_out[row]) / (covariance.diagonal() + MIN_VARIANCE) @ covariance
        expected = (left_out[row] + settings.conditioning * shift).clamp(0, 1)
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
    regions, pixels = Regions(**shipped_config("model/annotation")["regions"]), np.full((128, 192, 3), 200, np.uint8)
    pixels[32:96, 96:168] = 200, 30, 30
    assert np.abs(regions(DecodedImage(pixels, (192, 128))) - (0.5, 0.25, 0.875, 0.75)).max(1).min() < 0.03
    for height, width in ((1, 1), (2, 900), (9, 9)):
        assert len(regions(DecodedImage(np.zeros((height, width, 3), np.uint8), (width, height)))) >= 1


@pytest.mark.parametrize(("depth", "batch_norm"), [(19, False), (16, True)])
def test_vgg_loads_torchvisions_files_and_computes_the_same(monkeypatch, depth, batch_norm):
    vgg = torchvision.models.vgg
    filters = [count if count == "M" else count // 8 for count in vgg.cfgs["E" if depth == 19 else "D"]]
    with torch.device("meta"):
        theirs, full = vgg.VGG(torch.nn.Identity()), getattr(vgg, f"vgg{depth}{'_bn' * batch_norm}")()
        ours_in_full = Vgg(depth=depth, batch_norm=batch_norm, width=1, grid=7, dropout=0.5, weights=None)
    assert [one.shape for one in ours_in_full.parameters()] == [one.shape for one in full.parameters()][:-2]
    theirs.features, theirs.classifier = vgg.make_layers(filters, batch_norm), theirs.classifier[:-1]
    theirs.classifier[0], theirs.classifier[3] = torch.nn.Linear(64 * 49, 512), torch.nn.Linear(512, 512)
    for parameter in theirs.parameters():
        parameter.data *= 2.4 if parameter.ndim > 1 else 1
    torch.save(theirs.state_dict(), "vgg.pth")
    asked = []
    monkeypatch.setattr(
        torch.hub,
        "download_url_to_file",
        lambda url, path, **_: (asked.append(url), torch.save(theirs.state_dict(), path)),
    )

    network = Vgg(depth=depth, batch_norm=batch_norm, width=0.125, grid=7, dropout=0.5, weights="pretrained").eval()
    network.load_pretrained(Cache("cache"))
    images = torch.rand(1, 3, 224, 224)
    assert f"/vgg{depth}{'_bn' * batch_norm}-" in asked[0]
    assert_close(network.summary(images), theirs.eval()(network.standardise(images)), atol=1e-3, rtol=1e-3)
    with pytest.raises(UserError, match="VGG"):
        Vgg(depth=35 - depth, batch_norm=False, width=0.125, grid=7, dropout=0, weights="vgg.pth").load_pretrained(
            Cache()
        )
