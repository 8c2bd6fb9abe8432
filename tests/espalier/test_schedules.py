import copy
from types import SimpleNamespace

import pytest
import torch

from espalier.backbones.timm_models import TimmBackbone
from espalier.settings.components import shipped_config
from espalier.settings.run import TrainerSettings
from espalier.training.average import update_average
from espalier.training.schedules import OptimizerSettings
from tests import twins

DARKNET = OptimizerSettings(**shipped_config("model/yolo9000")["optimizer"])
TRAINER = SimpleNamespace(max_steps=1, gradient_clip_val=None, datamodule=SimpleNamespace(batch_size=8, batch_growth=1))


def test_a_full_run_has_darknets_schedule():
    factors = [DARKNET.rate_factor(step, 500_000) for step in (499, 999, 399_999, 400_000, 450_000)]
    assert factors == pytest.approx([0.5**4, 1, 1, 0.1, 0.01])


def test_a_short_run_has_all_of_it_too():
    assert [DARKNET.rate_factor(step, 100) for step in (4, 9, 79, 80, 90)] == pytest.approx([0.5**4, 1, 1, 0.1, 0.01])


@pytest.mark.parametrize(("epoch", "max_steps", "steps"), [(30, None, 4800), (25_000, None, 500_200), (2, 1000, 1000)])
def test_the_length_of_a_run(epoch, max_steps, steps):
    config = shipped_config("trainer/default") | shipped_config("experiment/yolo9000")["trainer"]
    assert TrainerSettings(**config | {"max_steps": max_steps}).steps(epoch) == steps


@pytest.mark.parametrize(
    ("stated_for", "power", "lr"),
    [(64, 1, 0.000125), (32, 0.5, 0.0005), (4, 0.5, 0.002), (None, 1, 0.001)],
)
def test_the_rate_scales_with_the_batch(stated_for, power, lr):
    settings = DARKNET.model_copy(update={"lr_batch_size": stated_for, "small_batch_power": power})
    optimizer = settings.build(twins.random_head(0), TRAINER)["optimizer"]
    assert optimizer.param_groups[0]["lr"] == pytest.approx(lr)


def test_only_convolution_weights_decay():
    head, norm = twins.random_head(0), torch.nn.BatchNorm2d(3)
    optimizer = DARKNET.build(torch.nn.Sequential(norm, head), TRAINER)["optimizer"]
    decayed = [parameter for group in optimizer.param_groups if group["weight_decay"] for parameter in group["params"]]
    assert list(map(id, decayed)) == [id(head.box_weight), id(head.class_weight)]


@pytest.mark.parametrize(("step", "share"), [(0, 1), (9, 0.5), (10**6, 0.01)])
def test_the_average_starts_fast_and_includes_batch_norm_statistics(step, share):
    live = torch.nn.BatchNorm1d(1)
    average = copy.deepcopy(live)
    live.bias.data += 1
    live.running_mean += 1
    update_average(average, live, step, decay=0.99)
    assert [average.bias.item(), average.running_mean.item()] == pytest.approx([share, share])


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "resnetv2_18", "test_vit"])
def test_rescaling_for_sgd_keeps_a_backbones_outputs(name):
    backbone, images = TimmBackbone(name=name, weights="pretrained"), torch.rand(4, 3, 64, 64)
    convolutions = [module for module in backbone.modules() if isinstance(module, torch.nn.Conv2d)]
    with torch.no_grad():
        for convolution in convolutions:
            convolution.weight *= 10
        for module in backbone.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
                module.weight.fill_(1)
        backbone(images)
        before, sizes = backbone.eval()(images), [convolution.weight.norm() for convolution in convolutions]
        backbone.prepare_for_sgd()
        torch.testing.assert_close(backbone(images), before, rtol=0.01, atol=0.01)
    shrunk = [convolution.weight.norm() < size / 2 for convolution, size in zip(convolutions, sizes, strict=True)]
    assert any(shrunk) == (name != "test_vit")
