from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from hypothesis import given
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC
from torch.nn import functional as F
from torch.testing import assert_close
from torchvision.ops import roi_align

from espalier.backbones.timm_models import TimmBackbone
from espalier.data.formats.voc_splits import read_lists
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.loading.sampling import BatchPlan, Draw
from espalier.proposals import SelectiveSearch
from espalier.settings.components import shipped_config
from espalier.vision.boxes import iou_matrix
from espalier.vision.images import DecodedImage, read_image
from rcnn_context.detector import alexnet
from rcnn_context.detector.alexnet import AlexNet
from rcnn_context.detector.box_regression import apply_deltas, encode_deltas, fit_ridge
from rcnn_context.detector.inputs import CachedInputs
from rcnn_context.detector.loss import RegionTargets, fine_tuning_loss
from rcnn_context.detector.network import RegionOutputs, RegionSettings, build_network
from rcnn_context.detector.regions import pool_regions, warp_regions
from rcnn_context.detector.sampling import RegionBatches, SamplingSettings
from rcnn_context.detector.svm import ClassSvm, SvmSettings
from tests import twins

DEFAULTS = shipped_config("model/rcnn_context")
SEARCH = SelectiveSearch(**DEFAULTS["proposals"])
VOC = "TrainVal/VOCdevkit/VOC2011"


def small_network(seed=0, **changes):
    torch.manual_seed(seed)
    backbone = AlexNet(width=0.125, response_norm=False, weights=None)
    return build_network(backbone, 3, RegionSettings(**DEFAULTS["regions"] | changes)).for_inference(torch.float32)


def test_proposals_are_repeatable_and_find_real_objects(shared):
    records, is_found = read_lists(shared / "data/VOCdevkit/VOC2007", limit=6)[0], []
    for record in records:
        proposals = SEARCH(image := read_image(records.root / record.file))
        assert len(proposals) <= 2000
        is_found += (
            iou_matrix(np.array([box[1:5] for box in record.boxes if not box.ignore]), proposals).max(1) >= 0.5
        ).tolist()
    np.testing.assert_array_equal(SEARCH(image), proposals)
    assert np.mean(is_found) >= 0.85


@pytest.mark.parametrize("size", [(1, 1), (3000, 4), (40, 30)])
def test_even_a_blank_or_thin_image_has_a_proposal(size):
    assert SEARCH(DecodedImage(np.zeros((size[1], size[0], 3), np.uint8), size))[0].tolist() == [0, 0, *size]


@given(twins.seeds)
def test_pooling_and_warping_equal_roi_align(seed):
    torch.manual_seed(seed)
    pixels, outside = torch.randint(256, (9, 12, 3), dtype=torch.uint8), torch.rand(3, 1, 1)
    boxes = (torch.rand(5, 2, 2) * 1.4 - 0.2).sort(1).values.flatten(1)

    def reference(image, size, samples):
        """On a map with a rim of zeros, because RoIAlign itself repeats the edge."""
        return roi_align(
            F.pad(image, (5, 5, 5, 5))[None], [boxes * torch.tensor([12, 9] * 2) + 5], size, 1, samples, True
        )

    image = pixels.permute(2, 0, 1) / 255
    assert_close(pool_regions(pixels / 255, boxes, 3).permute(0, 3, 1, 2), reference(image, 3, 4), rtol=0, atol=1e-5)
    warps = warp_regions(pixels, boxes, 7, outside)
    assert_close(warps, reference(image - outside, 7, 1) + outside, rtol=0, atol=1e-5)
    assert_close(warp_regions(pixels, boxes[:, [2, 1, 0, 3]], 7, outside), warps.flip(3), rtol=0, atol=1e-5)


def test_a_warp_has_16_pixels_of_context_that_are_zero_outside_the_image():
    network, seen = small_network(), []
    network.backbone.convolutions.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0][0, 0, 112]))
    network.features(torch.full((500, 500, 3), 255, dtype=torch.uint8), torch.tensor([[0.0, 0, 1, 1]]))
    assert (seen[0].abs() > 1e-3).tolist() == [False] * 16 + [True] * 192 + [False] * 16


def test_alexnet_gives_torchvisions_fc7_from_its_weights(tmp_path, monkeypatch):
    torch.manual_seed(0)
    reference, images = torchvision.models.alexnet().eval(), torch.rand(2, 3, 224, 224)
    asked = []
    monkeypatch.setattr(
        torch.hub,
        "download_url_to_file",
        lambda url, path, **_: asked.append(url) or torch.save(reference.state_dict(), path),
    )
    ours = AlexNet(width=1, response_norm=False, weights="pretrained")
    ours.load_pretrained(Cache(tmp_path))
    ours = ours.fused(torch.float32)

    standard = torchvision.transforms.functional.normalize(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert_close(
        ours.dense(ours(images).flatten(1)), reference.classifier[:-1](reference.features(standard).flatten(1))
    )
    assert asked == [alexnet.PRETRAINED_URL]
    with pytest.raises(UserError, match="fits this backbone"):
        AlexNet(width=0.5, response_norm=True, weights=str(next(tmp_path.rglob("*.pth")))).load_pretrained(
            Cache(tmp_path)
        )


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("test_resnet", (3, 5)),
        ("test_vit", (6, 10)),
        ("swin_tiny_patch4_window7_224", (3, 5)),
        ("mixer_s32_224", (7, 7)),
    ],
)
def test_timm_models_give_maps_and_load_local_weights(tmp_path, name, grid):
    source = timm.create_model(name)
    torch.save(source.state_dict(), "weights.pth")
    backbone = TimmBackbone(name=name, weights="weights.pth")
    backbone.load_pretrained(Cache(tmp_path))
    assert backbone(torch.rand(2, 3, 96, 160)).shape == (2, backbone.channels, *grid)
    assert_close(next(backbone.model.parameters()), next(source.parameters()))


def test_only_parameters_that_shape_the_map_are_trained():
    backbone = TimmBackbone(name="test_convnext", weights=None)
    backbone(torch.rand(1, 3, 64, 64)).sum().backward()
    assert {(parameter.requires_grad, parameter.grad is None) for parameter in backbone.parameters()} == {
        (True, False),
        (False, True),
    }


def test_timm_mistakes_are_explained(tmp_path):
    for name, message in (("resnet81", "Did you mean resnet"), ("hf-hub:someone/resnet18", "has no model")):
        with pytest.raises(UserError, match=message):
            TimmBackbone(name=name, weights=None)
    torch.save(timm.create_model("test_vit").state_dict(), "weights.pth")
    with pytest.raises(UserError, match="Cannot load"):
        TimmBackbone(name="test_resnet", weights="weights.pth").load_pretrained(Cache(tmp_path))


def test_the_cache_is_keyed_by_content_weights_and_settings(tiny_data, tmp_path):
    record = read_lists(tiny_data / VOC)[0][0]._replace(file="a.jpg", size=(0, 0))

    def entries_after(colour, search=SEARCH, **network):
        Image.new("RGB", (60, 40), colour).save("a.jpg")
        CachedInputs(search, small_network(mode="shared", **network), {}, Cache(tmp_path / "cache"))(Path(), record)
        return [len(list(tmp_path.glob(f"cache/{kind}-*/*/*.npy"))) for kind in ("proposals", "features")]

    assert entries_after("red") == entries_after("red") == [1, 1]
    assert entries_after("blue") == [2, 2]
    assert entries_after("blue", seed=1) == [2, 3]
    assert entries_after("blue", size=300) == [2, 4]
    assert entries_after("blue", SEARCH.model_copy(update={"most": 5})) == [3, 4]


def test_a_batch_has_32_foreground_and_96_background_regions(tiny_data, tmp_path):
    records = read_lists(tiny_data / VOC)[0]
    classes, inputs = records.box_classes(), CachedInputs(SEARCH, small_network(), {}, Cache(tmp_path))
    batches = RegionBatches(records, classes, inputs, SamplingSettings(**DEFAULTS["sampling"]))
    batch = batches[BatchPlan(0, [Draw(True, row, (row,)) for row in range(8)])]
    assert ((batch.targets.classes < len(classes)).sum(), len(batch.targets.classes)) == (32, 128)
    assert 40 < sum((boxes[:, 0] > boxes[:, 2]).sum() for boxes in batch.boxes) < 88
    for record, boxes, labels in zip(records, batch.boxes, batch.targets.classes.view(8, -1), strict=False):
        for box, label in zip(
            boxes.view(-1, 2, 2).sort(1).values.flatten(1).numpy() * (record.size * 2), labels, strict=True
        ):
            overlap, name = max((twins.iou(box, target[1:5]), target.label) for target in record.boxes)
            assert abs(overlap - 0.5) < 1e-5 or [*classes, "background"][label] == (
                name if overlap > 0.5 else "background"
            )


def test_box_deltas_lead_to_the_object_also_when_mirrored(tiny_data, tmp_path):
    records, inputs = read_lists(tiny_data / VOC)[0], CachedInputs(SEARCH, small_network(), {}, Cache(tmp_path))
    settings = SamplingSettings(**DEFAULTS["sampling"] | {"jittered": 20, "near_misses": 6})
    batch = RegionBatches(records, records.box_classes(), inputs, settings)[range(4)]
    for record, boxes, deltas in zip(
        records, batch.boxes, batch.targets.box_deltas.view(4, -1, 4).numpy(), strict=False
    ):
        is_near = ~np.isnan(deltas[:, 0])
        # A mirrored box has a negative width, so its mirrored deltas must move it the right way.
        moved = np.sort(apply_deltas(boxes.numpy() * (record.size * 2), deltas)[is_near].reshape(-1, 2, 2), axis=1)
        assert is_near.sum() >= 4
        assert iou_matrix(moved.reshape(-1, 4), np.array([box[1:5] for box in record.boxes])).max(1).min() > 0.999


def test_mining_finds_the_svm_of_all_negatives_while_holding_few():
    rng = np.random.default_rng(0)
    positives, negatives = (
        rng.normal(3, 5, (100, 16)).astype(np.float16),
        rng.normal(-3, 5, (30_000, 16)).astype(np.float16),
    )
    svm = ClassSvm(positives, SvmSettings(**DEFAULTS["svm"]))
    for start in range(0, len(negatives), 1000):
        part = negatives[start : start + 1000]
        svm.add_negatives(part[part @ svm.weight + svm.bias > -1], is_last=start == 29_000)
        assert len(svm.negatives) < 1500
    whole = LinearSVC(loss="hinge", C=0.001, class_weight={1: 2}, intercept_scaling=10, max_iter=50_000)
    whole.fit(np.vstack([positives, negatives]).astype(float), np.repeat([1, 0], [100, 30_000]))
    np.testing.assert_allclose([*svm.weight, svm.bias / 10], [*whole.coef_[0], whole.intercept_[0] / 10], atol=0.004)


@pytest.mark.parametrize("count", [10, 200], ids=["dual", "primal"])
def test_ridge_equals_scikit_learns(count):
    torch.manual_seed(count)
    features, deltas = torch.randn(count, 30) + 2, torch.randn(count, 4)
    weight, bias = fit_ridge(features, deltas, ridge=7)
    reference = Ridge(7).fit(features.numpy(), deltas.numpy())
    assert_close((weight.numpy(), bias.numpy()), (reference.coef_, reference.intercept_), rtol=1e-4, atol=1e-5)


def test_box_deltas_are_those_of_the_paper():
    box, target = np.array([[10.0, 10, 30, 50]]), np.array([[10.0, 10, 50, 30]])
    np.testing.assert_allclose(encode_deltas(box, target), [[0.5, -0.25, np.log(2), np.log(0.5)]])
    np.testing.assert_allclose(apply_deltas(box, encode_deltas(box, target)), target)


@pytest.mark.parametrize(("mode", "trains_convolutions"), [("warped", True), ("shared", False)])
def test_only_a_warped_network_trains_the_convolutions(mode, trains_convolutions):
    backbone = AlexNet(width=0.125, response_norm=False, weights=None)
    network = build_network(backbone, 3, RegionSettings(**DEFAULTS["regions"] | {"mode": mode}))
    assert {weight.requires_grad for weight in backbone.convolutions.parameters()} == {trains_convolutions}
    assert all(weight.requires_grad for weight in network.dense.parameters())


def test_the_loss_on_box_deltas_skips_regions_without_an_object():
    outputs = RegionOutputs(logits=torch.zeros(2, 4), box_deltas=torch.ones(2, 4))
    targets = RegionTargets(torch.tensor([0, 3]), torch.tensor([[0.2, 0.2, 0.2, 1.0], [torch.nan] * 4]))
    terms = fine_tuning_loss(outputs, targets, delta_weight=3)
    # Scaled by 5, only the last delta is wrong, by 4. The mean is over all 8.
    assert {name: term.item() for name, term in terms.items()} == pytest.approx({"class": np.log(4), "shift": 1.5})
