"""Typed specs, and how checkpoints of earlier formats reach them."""

import shutil

import pytest
import torch

import espalier
from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.errors import UserError
from tests.running import FIXTURES, last_weights, run, tiny
from yolo9000.models.anchor_heads import AnchorHead, VotingHead
from yolo9000.specs import ClassifierSpec, spec_of


@pytest.mark.parametrize(
    ("folder", "design", "reach"),
    [("format1/yolo9000", "darknet", 1), ("format2/yolo9000", "darknet", 1), ("format2/yolo9000_fast", "voting", 12)],
)
def test_an_old_detector_gets_its_design(folder, design, reach):
    spec = spec_of(read_checkpoint(FIXTURES / folder))
    assert (spec.design, spec.reach) == (design, reach)


def test_an_old_classifier_loses_its_box():
    checkpoint = read_checkpoint(FIXTURES / "format2/darknet19")
    assert isinstance(spec_of(checkpoint), ClassifierSpec)
    head_keys = [key for key in checkpoint.weights if ".head." in key]
    assert head_keys == ["detector.head.class_weight", "detector.head.class_bias"]


def test_an_old_classifier_goes_on_training(tiny_data, capsys):
    """Lightning reads `last.ckpt` itself, with the box in it. The stored run is made to look two steps short."""
    stored = FIXTURES / "format2/darknet19"
    shutil.copytree(stored, "run", ignore=shutil.ignore_patterns("*.json"))
    content = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    content["espalier"]["config"]["trainer"]["max_steps"] = 10
    torch.save(content, "run/checkpoints/last.ckpt")

    words = [f"data.root={tiny_data}", f"model.tree={tiny_data}/sample.tree", "trainer.max_steps=10", "run.dir=run"]
    run("train", "--config-path", stored, "--config-name", "config", *words)
    assert "steps 8 to 10" in capsys.readouterr().out
    name = "learner.head.class_weight"
    assert not last_weights("run")[name].equal(last_weights(stored)[name])
    torch.testing.assert_close(last_weights("run")[name], last_weights(stored)[name], rtol=0, atol=0.01)


@pytest.mark.parametrize(("positives", "head_type"), [(1, AnchorHead), (3, VotingHead)])
def test_a_new_run_records_its_design(tiny_data, positives, head_type):
    run("train", *tiny(tiny_data, "run"), "trainer.max_steps=2", f"model.loss.positives={positives}")
    assert type(espalier.load("run", accelerator="cpu").predictor.network.head) is head_type


def test_another_methods_checkpoint_has_no_tree():
    with pytest.raises(UserError, match="rcnn_context, which has no tree"):
        spec_of(read_checkpoint(FIXTURES / "format2/rcnn_context"))
