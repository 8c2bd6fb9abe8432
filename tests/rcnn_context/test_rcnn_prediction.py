"""Predicting with stored R-CNN and rescorer checkpoints."""

import json
from pathlib import Path

import numpy as np
import pytest
from torch import distributed

import espalier
from espalier.errors import UserError
from tests.running import FIXTURES, refusal, run

RCNN = FIXTURES / "format2/rcnn_context/checkpoints/best.ckpt"
RESCORE = FIXTURES / "format2/rescore/checkpoints/best.ckpt"
CPU = {"accelerator": "cpu", "precision": 32}


@pytest.fixture
def images(tiny_data):
    return sorted((tiny_data / "coco/val2017").glob("*.jpg"))[:2]


def shown_scores(prediction):
    return [detected["score"] for detected in prediction["objects"]]


def voc_scores(folder):
    lines = [line for file in Path(folder).glob("*.txt") for line in file.read_text().splitlines()]
    return sorted((float(line.split()[1]) for line in lines), reverse=True)


def test_prediction_ignores_the_process_group_of_the_users_program(images, monkeypatch):
    model = espalier.load(RCNN, threshold=0, **CPU)
    alone = model(images)
    assert alone[0] != alone[1]

    monkeypatch.setattr(distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed, "get_rank", lambda: 1)
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    for name in ("new_group", "all_gather_object", "all_reduce", "barrier"):
        monkeypatch.setattr(distributed, name, lambda *args, **kwargs: pytest.fail("waited for another rank"))
    assert espalier.load(RCNN, threshold=0, **CPU)(images) == alone


@pytest.mark.parametrize("rescorer", ["nms", "soft_nms", "structured", "boosted"])
def test_a_shown_score_as_the_threshold_keeps_that_object(images, rescorer):
    scores = shown_scores(espalier.load(RCNN, threshold=0, rescorer=rescorer, **CPU)(images[0]))
    for threshold in (scores[0], scores[len(scores) // 2]):
        model = espalier.load(RCNN, threshold=threshold, rescorer=rescorer, **CPU)
        assert shown_scores(model(images[0])) == [score for score in scores if score >= threshold]


@pytest.mark.parametrize("form", ["coco", "voc"])
def test_result_files_hold_the_scores_that_reach_the_threshold(images, form):
    scores = shown_scores(espalier.load(RCNN, threshold=0, rescorer="nms", **CPU)(images[0]))
    threshold = scores[len(scores) // 2]
    words = [f"source={images[0]}", f"threshold={threshold}", f"format={form}", "rescorer=nms", "run.dir=out"]
    run("predict", f"ckpt={RCNN}", *words, "accelerator=cpu", "precision=32")
    if form == "coco":
        stored = [entry["score"] for entry in json.loads(Path("out/results.json").read_text())]
    else:
        stored = voc_scores("out/results")
    assert stored == [score for score in scores if score >= threshold]


def test_the_threshold_of_a_rescorer_is_on_the_new_score(tiny_data, capsys):
    words = ["predict", f"ckpt={RESCORE}", f"source={tiny_data}/results"]
    run(*words, "run.dir=all")
    run(*words, "run.dir=some", "threshold=0.4")
    expected = [score for score in voc_scores("all/results") if score >= 0.4]
    assert 0 < len(expected) < len(voc_scores("all/results"))
    assert voc_scores("some/results") == expected
    assert "threshold=40" in refusal(capsys, *words, "threshold=40")


def test_a_rescorer_in_python_drops_what_is_below_its_threshold():
    boxes = [[0, 0, 10, 10], [50, 50, 60, 60], [90, 0, 99, 10]]
    rescore = espalier.load(RESCORE, rescorer="nms", threshold=0.5)
    assert rescore(boxes, [0.4, 0.9, 0.5], ["dog"] * 3).tolist() == [-np.inf, 0.9, 0.5]
    assert rescore([], [], []).tolist() == []
    with pytest.raises(UserError, match="Each label needs one box"):
        rescore(boxes, [0.4, 0.9], ["dog"] * 2)
