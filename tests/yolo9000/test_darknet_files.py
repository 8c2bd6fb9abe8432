import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import espalier
from espalier.backbones.factory import BackboneFactory
from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.errors import UserError
from espalier.vision.darknet_letterbox import darknet_letterbox
from tests import twins
from tests.running import last_weights, metrics, refusal, run, tiny
from yolo9000.darknet.cfg_files import cfg_text
from yolo9000.darknet.darknet19 import Darknet19
from yolo9000.export.darknet_files import write_darknet

CPU = {"accelerator": "cpu", "precision": 32}


@pytest.fixture
def narrow(shared):
    for file in (shared / "reference/darknet").glob("narrow*"):
        shutil.copyfile(file, file.name)
    return np.load("narrow.npz")


@pytest.mark.parametrize("file", ["narrow.weights", "narrow_v01.weights"])
@pytest.mark.parametrize(("epsilon", "expected"), [("outside", "head"), ("inside", "head_eps_inside")])
def test_the_network_gives_darknets_outputs(narrow, file, epsilon, expected):
    detector = espalier.load(file, cfg="narrow.cfg", backbone={"epsilon": epsilon}, **CPU).predictor.network
    canvas, _ = darknet_letterbox(narrow["image"].transpose(1, 2, 0), 160, 96)
    np.testing.assert_allclose(canvas.permute(2, 0, 1) / 255, narrow["input"], atol=1e-5)
    raw = twins.last_layer_of(detector, canvas[None])
    np.testing.assert_allclose(raw[0].flatten(2).permute(2, 0, 1), narrow[expected], atol=1e-5)


def test_predict_gives_darknets_boxes(narrow):
    Image.fromarray(narrow["image"].transpose(1, 2, 0)).save("a.png")
    run(
        "predict",
        "ckpt=narrow.weights",
        "source=a.png",
        "threshold=0.1",
        "run.dir=out",
        "accelerator=cpu",
        "precision=32",
    )
    found = json.loads(Path("out/predictions.json").read_text())[0]["objects"]
    rows, classes = narrow["scores_nms"].nonzero()
    centres, halves = narrow["boxes_image"][rows, :2], narrow["boxes_image"][rows, 2:] / 2
    boxes = np.hstack([centres - halves, centres + halves]).clip(0, [101, 75] * 2)
    expected = np.c_[narrow["scores_nms"][rows, classes], classes, boxes][(boxes[:, 2:] > boxes[:, :2]).all(1)]
    ours = np.array([[one["score"], int(one["label"]), *one["box"]] for one in found])
    assert len(ours) > 10
    np.testing.assert_allclose(ours[:, 0], -np.sort(-expected[:, 0]), atol=1e-4)
    np.testing.assert_allclose(ours, expected[np.argsort(-expected[:, 0])], atol=0.06)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[reorg]", "[shortcut]", r"line \d+: \[shortcut\] is not supported"),
        ("[region]", "[yolo]", r"does not end in \[region\]"),
        ("activation=leaky", "activation=mish", "activation=mish"),
        ("classes=4", "classes=5", "need 30"),
        ("filters=24", "filters=20", "another .cfg"),
        ("filters=24", "filters=28", "cut short"),
        ("layers=-9", "layers=-99", "earlier layers"),
        ("width=160", "width=150", "divide by 32"),
        ("softmax=1", "tree=data/9k.tree", "tree=data/9k.tree"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(narrow, old, new, message):
    Path("narrow.cfg").write_text(Path("narrow.cfg").read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        read_checkpoint("narrow.weights")


def test_a_full_size_yolo9000_survives_a_round_trip(shared):
    with torch.device("meta"):
        layers = Darknet19(width=1, passthrough=False, weights=None).layers()
    last = {"filters": 28269, "size": 1, "stride": 1, "pad": 1, "activation": "linear"}
    region = {"anchors": "0.77871, 1.14074, 3.00525, 4.31277, 9.22725, 9.61974", "classes": 9418, "num": 3}
    region["tree"] = shared / "data/darknet/9k.tree"
    Path("a.cfg").write_text(
        cfg_text([("net", {"width": 544, "height": 544}), *layers, ("convolutional", last), ("region", region)])
    )
    floats = np.random.default_rng(0).random(48_807_501, np.float32).tobytes()
    Path("a.weights").write_bytes(np.array([0, 1, 0, 7], "<i4").tobytes() + floats)
    checkpoint = read_checkpoint("a.weights")
    assert checkpoint.spec["tree"]["names"][checkpoint.spec["nodes"]["dog"]] == "dog"
    write_darknet(checkpoint, BackboneFactory(checkpoint.config["backbone"]), Path("out"))
    is_same = Path("out/model.weights").read_bytes()[20:] == floats
    assert is_same
    assert Path("out/model.tree").read_text() == (shared / "data/darknet/9k.tree").read_text()


def test_our_detector_scores_the_same_as_darknet_files(trained, tiny_data, capsys):
    run("export", f"ckpt={trained}/checkpoints/best.ckpt", "format=darknet", "run.dir=out")
    words = [f"data.root={tiny_data}", "data.fit=stretch", "backbone.epsilon=inside", "trainer.precision=32"]
    run("eval", "ckpt=out/model.weights", *words, "run.dir=scored")
    assert metrics("scored")["test/map50"] == pytest.approx(metrics(trained)["test/map50"], abs=1e-4)
    # Darknet's files record no splits, so they are scored on all of ImageNet's `val`. The run validated on half of it.
    run("eval", f"ckpt={trained}", "split=val", "trainer.accelerator=cpu", "run.dir=validated")
    halves = [metrics(trained)["test/top1"], metrics("validated")["val/top1"]]
    assert metrics("scored")["test/top1"] == pytest.approx(sum(halves) / 2)
    assert "exists already" in refusal(
        capsys, "export", f"ckpt={trained}/checkpoints/best.ckpt", "format=darknet", "run.dir=out"
    )


def test_a_cfg_is_a_backbone_and_the_checkpoint_holds_it(narrow, tiny_data):
    words = [word for word in tiny(tiny_data, "run") if not word.startswith("backbone")]
    run("train", *words, "backbone=narrow.cfg", "backbone.weights=narrow.weights", "model.optimizer.lr=1e-30")
    name = "detector.backbone.blocks.29.conv.weight"
    assert_close(last_weights("run")[name], read_checkpoint("narrow.weights").weights[name])
    Path("narrow.cfg").unlink()
    assert "objects" in espalier.load("run/checkpoints/best.ckpt")(np.zeros((50, 60, 3), np.uint8))


def test_the_classifier_starts_a_detector_with_another_tree(tiny_data, capsys):
    run("train", *tiny(tiny_data, "first", "darknet19"))
    image, classifier = (
        next(tiny_data.rglob("zebra_0.JPEG")),
        espalier.load("first/checkpoints/best.ckpt", count=20, **CPU),
    )
    assert sum(one["probability"] for one in classifier(image)["classes"]) <= 1.001
    run("export", "ckpt=first/checkpoints/best.ckpt", "format=darknet", "run.dir=out")
    assert espalier.load("out/model.weights", backbone={"epsilon": "inside"}, **CPU)(image)[
        "probability"
    ] == pytest.approx(classifier(image)["probability"], abs=1e-3)

    Path("mine.yaml").write_text("thing: [ball, house, pumpkin, tree, car, boat, person]\nanimal: [bird, horse, Dog]\n")
    words = [
        "model.tree=mine.yaml",
        "data.labels=none",
        "model.optimizer.lr=1e-30",
        "init_from=first/checkpoints/best.ckpt",
    ]
    run("train", *tiny(tiny_data, "second"), *words)
    assert "rows of 11 of this tree's 12 nodes" in capsys.readouterr().out
    first, second = (read_checkpoint(f"{name}/checkpoints/best.ckpt") for name in ("first", "second"))
    old, new = first.spec["tree"]["ids"].index("dog"), second.spec["nodes"]["dog"]
    rows = "detector.head.class_weight"
    assert_close(second.weights[rows][:, new], first.weights[rows][:, old].expand(3, -1))
    name = "detector.backbone.coarse.4.conv.weight"
    assert_close(second.weights[name], first.weights[name])
    assert "another backbone" in refusal(capsys, "train", *tiny(tiny_data, "third"), *words, "backbone.width=0.125")


def test_yolov2s_layers_are_written_in_darknets_order(tiny_data):
    run("train", *tiny(tiny_data, "run"), "backbone.passthrough=true", "model.tree=none", "trainer.max_steps=2")
    run("export", "ckpt=run/checkpoints/best.ckpt", "format=darknet", "run.dir=out")
    ours = espalier.load("run/checkpoints/best.ckpt", **CPU).predictor.network
    exported = espalier.load("out/model.weights", backbone={"epsilon": "inside"}, **CPU).predictor.network
    images = torch.randint(256, (1, 96, 64, 3), dtype=torch.uint8)
    assert_close(*(twins.last_layer_of(network, images) for network in (ours, exported)), atol=1e-4, rtol=1e-4)
