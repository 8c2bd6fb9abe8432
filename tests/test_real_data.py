"""The main job on real COCO and ImageNet images, with a narrow network to keep it short."""

import json
from pathlib import Path

import numpy as np
import pytest

from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.io.curves import read_curves
from tests.running import metrics, run

SHORT = ["backbone.weights=none", "backbone.width=0.125", "data.train_sizes=[128,160]", "data.size=160", "logger=csv"]


@pytest.mark.parametrize("tree", [None, "data/darknet/9k.tree"])
def test_train_eval_and_predict(shared, wordnet, tree):
    with_tree = [f"model.tree={shared / tree}"] if tree else []
    run("train", f"data.root={shared / 'data'}", "trainer.max_steps=40", "run.dir=run", *SHORT, *with_tree)
    losses = [row["loss/total"] for row in read_curves(Path("run/metrics.csv")) if "loss/total" in row]
    assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:10])
    assert len(read_checkpoint("run/checkpoints/best.ckpt").spec["nodes"]) == 100

    run("eval", "ckpt=run/checkpoints/best.ckpt", "run.dir=again")
    assert metrics("again") == metrics("run")

    source = f"source={shared}/data/coco/val2017/00000000*.jpg"
    run("predict", "ckpt=run/checkpoints/best.ckpt", source, "run.dir=out", "threshold=0", "leaves=true")
    entries = json.loads(Path("out/predictions.json").read_text())
    assert len(entries) == len(list(Path("out/pictures").iterdir())) > 0
    assert all(entry["objects"] for entry in entries)
