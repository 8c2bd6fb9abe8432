import copy
import json
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from espalier.loading.batches import Targets
from tests import twins
from tests.running import TINY, metrics, run, run_process, tiny
from yolo9000.darknet.darknet19 import Darknet19
from yolo9000.decoding import ClassScorer
from yolo9000.models.detector import Detector
from yolo9000.models.loss import region_loss
from yolo9000.postprocess import Options, postprocess

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = ["trainer.accelerator=cuda", "trainer.precision=auto"]


def on_gpu(targets):
    return Targets(*(column.cuda() for column in targets))


@pytest.mark.parametrize("seed", range(8))
def test_the_gpu_gives_the_cpus_loss_gradients_and_labels(seed):
    head, features = twins.random_head(seed), torch.randn(4, 3, 4, 6)
    targets, results = twins.random_targets(seed, 4, len(head.tree)), []
    for model, inputs, moved_targets in (
        (head, features, targets),
        (copy.deepcopy(head).cuda(), features.cuda(), on_gpu(targets)),
    ):
        loss = sum(twins.loss_terms(model, inputs, moved_targets, twins.loss_settings(), True).values())
        with torch.no_grad():
            by_object = Options(threshold=0.3, nms="objects", nms_iou=0.45, tree_threshold=0.3)
            by_class = Options(threshold=0.3, nms="classes", nms_iou=0.45, classes=ClassScorer(model, [0]))
            detections = [postprocess(model([inputs]), model, options) for options in (by_object, by_class)]
        results.append([loss, *torch.autograd.grad(loss, list(model.parameters())), detections])
    assert_close(*results, check_device=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rule", ["score", "objectness", "largest"])
def test_a_training_pass_never_waits_for_the_gpu(rule):
    detector = Detector(Darknet19(width=0.125, passthrough=False, weights=None), None, twins.random_head(5, 128)).cuda()
    images = torch.randint(256, (5, 96, 96, 3), dtype=torch.uint8, device="cuda")
    targets = on_gpu(twins.random_targets(1, 5, len(detector.head.tree)))
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = sum(
            region_loss(detector(images), detector.head, targets, twins.loss_settings(label_rule=rule), True).values()
        )
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize(("precision", "used"), [("auto", "bf16-mixed"), ("16", "16-mixed"), ("32", "32-true")])
def test_the_commands_take_the_gpu(tiny_data, capsys, precision, used):
    words = ["trainer.accelerator=auto", f"trainer.precision={precision}"]
    run("train", *tiny(tiny_data, "run"), *words, "trainer.gradient_clip_val=10", "data.workers=2")
    assert f"1 x cuda, {used}" in capsys.readouterr().out
    run("eval", "ckpt=run/checkpoints/best.ckpt", "run.dir=again", *words)
    assert metrics("again") == pytest.approx(metrics("run"), abs=1e-3)  # a GPU adds up in no fixed order
    source = f"source={tiny_data}/coco/val2017"
    run("predict", "ckpt=run/checkpoints/best.ckpt", source, "run.dir=out", "threshold=0.001", "classes=[dog,artifact]")
    assert all(entry["objects"] for entry in json.loads(Path("out/predictions.json").read_text()))


@pytest.mark.parametrize("experiment", [name for name in TINY if name != "yolo9000"])
def test_every_experiment_runs_every_stage_on_the_gpu(tiny_data, capsys, experiment):
    run("train", *tiny(tiny_data, "run", experiment), *ON_GPU, "data.workers=2")
    assert "1 x cuda" in capsys.readouterr().out
    run("eval", "ckpt=run/checkpoints/best.ckpt", "run.dir=again")
    assert metrics("again") == pytest.approx(metrics("run"), abs=1e-3)
    run("predict", "ckpt=run/checkpoints/best.ckpt", f"source={tiny_data}/coco/val2017", "run.dir=out")
    assert len(json.loads(Path("out/predictions.json").read_text())) == len(list(Path("out/pictures").iterdir())) == 11


def test_a_compiled_backbone_trains_at_several_sizes(tiny_data):
    run("train", *tiny(tiny_data, "run"), *ON_GPU, "trainer.compile=true", "trainer.max_steps=40")
    assert "test/map50" in metrics("run")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("experiment", ["yolo9000", "rcnn_context", "annotation"])
def test_two_gpus_train_over_nccl_and_one_scores_the_same(tiny_data, experiment):
    run_process("train", *tiny(tiny_data, "run", experiment), *ON_GPU, "trainer.devices=2")
    run("eval", "ckpt=run/checkpoints/best.ckpt", "run.dir=again")
    assert metrics("again") == pytest.approx(metrics("run"), abs=1e-3)
