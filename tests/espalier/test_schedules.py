import copy
from types import SimpleNamespace

import pytest
import torch

from espalier.backbones.timm_models import TimmBackbone
from espalier.settings.components import shipped_config
from espalier.settings.run import TrainerSettings
from espalier.training.average import update_average
from espalier.training.muon import Muon
from espalier.training.schedules import OptimizerSettings
from tests import twins

DARKNET = OptimizerSettings(**shipped_config("model/yolo9000")["optimizer"])
TRAINER = SimpleNamespace(max_steps=1, gradient_clip_val=None, datamodule=SimpleNamespace(batch_size=8, batch_growth=1))


def test_a_full_run_has_darknets_schedule():
    factors = [DARKNET.rate_factor(step, 500_000) for step in (499, 999, 399_999, 400_000, 450_000)]
    assert factors == pytest.approx([0.5**4, 1, 1, 0.1, 0.01])


def test_a_short_run_has_all_of_it_too():
    factors = [DARKNET.rate_factor(step, 100) for step in (4, 9, 79, 80, 90)]
    assert factors == pytest.approx([0.5**4, 1, 1, 0.1, 0.01])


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
    head = twins.random_head(0)
    norm = torch.nn.BatchNorm2d(3)
    optimizer = DARKNET.build(torch.nn.Sequential(norm, head), TRAINER)["optimizer"]
    (decayed,) = [group["params"] for group in optimizer.param_groups if group["weight_decay"]]
    assert list(map(id, decayed)) == [id(head.box_weight), id(head.class_weight)]


@pytest.mark.parametrize(("step", "share"), [(0, 1), (9, 0.5), (10**6, 0.01)])
def test_the_average_starts_fast_and_includes_batch_norm_statistics(step, share):
    model = torch.nn.BatchNorm1d(1)
    ema_model = copy.deepcopy(model)
    model.bias.data += 1
    model.running_mean += 1
    update_average(ema_model, model, step, decay=0.99)
    assert ema_model.bias.item() == pytest.approx(share)
    assert ema_model.running_mean.item() == pytest.approx(share)


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "resnetv2_18", "test_vit"])
@torch.no_grad()
def test_rescaling_for_sgd_keeps_a_backbones_outputs(name):
    backbone = TimmBackbone(name=name, weights="pretrained")
    images = torch.rand(4, 3, 64, 64)
    convolutions = [module for module in backbone.modules() if isinstance(module, torch.nn.Conv2d)]
    for convolution in convolutions:
        convolution.weight *= 10
    for module in backbone.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            module.weight.fill_(1)
    backbone(images)  # batch norm takes over the statistics of these images
    backbone.eval()
    outputs = backbone(images)
    norms = [convolution.weight.norm() for convolution in convolutions]

    backbone.prepare_for_sgd()

    torch.testing.assert_close(backbone(images), outputs, rtol=0.01, atol=0.01)
    shrunk = [convolution.weight.norm() < norm / 2 for convolution, norm in zip(convolutions, norms, strict=True)]
    has_batch_norm = name != "test_vit"
    assert any(shrunk) == has_batch_norm


def test_muon_moves_a_kernel_as_pytorchs_moves_the_same_matrix_and_a_bias_as_adamw_does():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(32, 8, 3, 3)), torch.nn.Parameter(torch.randn(32))]
    theirs = [torch.nn.Parameter(ours[0].detach().flatten(1).clone()), copy.deepcopy(ours[1])]
    start = ours[0].detach().flatten(1).clone()
    optimizers = [
        Muon([{"params": ours[:1], "weight_decay": 0.05}, {"params": ours[1:], "weight_decay": 0}], 0.01),
        torch.optim.Muon(theirs[:1], 0.01, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[1:], 0.01, weight_decay=0),
    ]
    for _ in range(3):
        for weight, twin in zip(ours, theirs, strict=True):
            twin.grad = torch.randn_like(twin)
            weight.grad = twin.grad.view_as(weight).clone()
        for optimizer in optimizers:
            optimizer.step()
        optimizers[0].load_state_dict(optimizers[0].state_dict())
    assert (ours[0].flatten(1) - theirs[0]).norm() < 0.03 * (theirs[0] - start).norm()  # theirs computes in bf16
    torch.testing.assert_close(ours[1], theirs[1])
