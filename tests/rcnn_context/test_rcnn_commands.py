import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from torch.testing import assert_close

from espalier import proposals
from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.data.formats.coco import read_coco
from espalier.errors import UserError
from rcnn_context.detector import network
from rcnn_context.detector.mining import Miner
from rcnn_context.modules import base as base_module
from rcnn_context.modules.rcnn import RcnnContext
from tests import running
from tests.running import last_weights, metrics, refusal, run

VOC = "TrainVal/VOCdevkit/VOC2011"
QUICK = ["logger=csv", "trainer.accelerator=cpu", "trainer.precision=32"]
CPU = QUICK[1:]
FEW_TRIALS = running.FEW_TRIALS.split()


def tiny(root, folder, experiment="rcnn_context"):
    return running.tiny(root, folder, experiment)


def broken(*args, **kwargs):
    raise UserError("this must not run")


@pytest.fixture(scope="module")
def rcnn(tiny_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rcnn")
    run("train", *tiny(tiny_data, folder))
    return folder


def test_one_checkpoint_scores_and_predicts(rcnn, tiny_data):
    scored = metrics(rcnn)
    ckpt = "ckpt=" + shutil.copy(rcnn / "checkpoints/best.ckpt", "model.ckpt")
    assert scored["test/map50"] == scored["test/map50_structured"]
    assert {"test/map50_nms", "test/map50_soft_nms", "test/map50_boosted"} <= scored.keys()
    run("eval", ckpt, "run.dir=again", *CPU)
    assert metrics("again") == scored

    run(
        "predict",
        ckpt,
        f"source={tiny_data / VOC}/JPEGImages/test_000[0-2].jpg",
        "run.dir=out",
        "threshold=0",
        "rescorer=nms",
    )
    entries = json.loads(Path("out/predictions.json").read_text())
    assert len(entries) == len(list(Path("out/pictures").iterdir())) == 3
    assert all(entry["objects"][0].keys() == {"label", "score", "box"} for entry in entries)


def test_the_report_has_its_parts(rcnn):
    page = (rcnn / "report.html").read_text()
    for part in (
        "Precision: all classes",
        "gap of the cutting planes",
        "Confusion matrix",
        "Soft-NMS",
        "structured (in use)",
        ": +0.",
    ):
        assert part in page


def test_a_finished_stage_is_not_redone_on_resume(rcnn, tiny_data, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(base_module, "fit_rescorers", broken)
        refusal(capsys, "train", *tiny(tiny_data, "run"))
    assert list(read_checkpoint("run/checkpoints/last.ckpt").results) == ["heads"]
    assert "before its stage 'rescorers'" in refusal(capsys, "eval", "ckpt=run/checkpoints/best.ckpt")
    monkeypatch.setattr(Miner, "fit", broken)
    monkeypatch.setattr(RcnnContext, "training_step", broken)
    run("train", *tiny(tiny_data, "run"))
    assert metrics("run") == metrics(rcnn)


def test_a_second_run_reuses_proposals_and_features(tiny_data, monkeypatch):
    run("train", *tiny(tiny_data, "first", "rcnn_context_fast"))
    monkeypatch.setattr(proposals.SelectiveSearch, "__call__", broken)
    monkeypatch.setattr(network.SharedNetwork, "source", broken)
    run("train", *tiny(tiny_data, "second", "rcnn_context_fast"))
    assert_close(last_weights("first"), last_weights("second"), rtol=0, atol=0)
    assert metrics("first") == metrics("second")


@pytest.mark.parametrize(
    "words",
    [
        ["backbone=test_vit", "data.split=halves", "data.limit=6"],
        ["model.regions.mode=shared", "model.regions.size=256", "backbone.response_norm=true"],
    ],
)
def test_other_backbones_and_modes(tiny_data, words):
    run("train", *tiny(tiny_data, "run"), *words)
    assert list(read_checkpoint("run/checkpoints/best.ckpt").results) == ["heads", "rescorers"]


def test_rescoring_real_detections_gains_three_points(voc_detections):
    detections = voc_detections / "detections"
    run(
        "train",
        "experiment=rescore",
        f"data.root={voc_detections}",
        f"data.detections={detections}",
        "run.dir=run",
        "model.rescoring={folds:2,structured:{nms_iou:[0.5],c:[1]},stacked:{c:[1]},boosted:{depth:[4]}}",
        *QUICK,
    )
    scored = metrics("run")
    assert scored["test/map50"] >= scored["test/map50_input"] + 0.03
    assert scored["test/map50_structured"] >= scored["test/map50_nms"] + 0.015
    assert scored["test/map50_gain_low"] > 0.02
    assert scored["test/map50_nms"] == pytest.approx(scored["test/map50_input"], abs=0.005)  # it has had its NMS

    # What predict.py writes is what was scored.
    run("predict", "ckpt=run/checkpoints/best.ckpt", f"source={detections}", "run.dir=out")
    run("eval", "ckpt=run/checkpoints/best.ckpt", "data.detections=out/results", "run.dir=again", *CPU)
    assert metrics("again")["test/map50_input"] == pytest.approx(scored["test/map50"], abs=1e-5)


def test_rescoring_cocos_80_classes_with_1000_candidates_an_image(shared, capsys):
    """The ground truth has no images, and the results cover only `val`."""
    truth = shutil.copy(shared / "data/coco/annotations/instances_val2017.json", "truth.json")
    records, image_ids, category_ids, _ = read_coco(Path(truth), Path())
    rng, entries = np.random.default_rng(0), []
    for number, record in enumerate(record for record in records if record.boxes):
        for _ in range(1000 if number < 20 else 60):
            box, error = record.boxes[rng.integers(len(record.boxes))], rng.random() ** 2
            label = box.label if rng.random() < 0.4 else rng.choice(list(category_ids))
            width, height = (box.x2 - box.x1, box.y2 - box.y1) * np.exp(rng.normal(0, error / 2, 2))
            bbox = [box.x1 + width * rng.normal(0, error / 2), box.y1, width, height]
            score = rng.random() * (1 - error) * (1 if label == box.label else 0.7)
            entries.append(
                {
                    "image_id": int(image_ids[record.file]),
                    "category_id": int(category_ids[label]),
                    "bbox": bbox,
                    "score": score,
                }
            )
    Path("results.json").write_text(json.dumps(entries))

    run(
        "train",
        "experiment=rescore",
        "data.root=truth.json",
        "data.detections=results.json",
        "run.dir=run",
        *QUICK,
        *FEW_TRIALS,
    )
    assert "cover one split" in capsys.readouterr().out
    assert metrics("run")["test/map50"] > metrics("run")["test/map50_nms"] + 0.01
    assert "test/map" in metrics("run")

    assert "would be replaced" in refusal(
        capsys, "predict", "ckpt=run/checkpoints/best.ckpt", "source=results.json", "run.dir=."
    )
    run("predict", "ckpt=run/checkpoints/best.ckpt", "source=results.json", "run.dir=out")
    rescored = json.loads(Path("out/results.json").read_text())
    assert rescored[0].keys() == entries[0].keys()
    assert {tuple(entry["bbox"]) for entry in rescored} <= {tuple(entry["bbox"]) for entry in entries}


def test_rescore_needs_both_inputs_and_matching_images(tiny_data, capsys):
    assert "Name both" in refusal(capsys, "train", "experiment=rescore", f"data.root={tiny_data}")
    Path("dog.txt").write_text("stranger 0.5 1 1 9 9\n")
    assert "lacks: stranger" in refusal(
        capsys, "train", "experiment=rescore", f"data.root={tiny_data}", "data.detections=dog.txt"
    )
