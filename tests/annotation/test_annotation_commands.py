import csv
import json
import shutil
from pathlib import Path

import pytest

from annotation.taggers.networks import KernelTagger
from espalier.checkpoints.checkpoint import read_checkpoint
from tests.running import metrics, refusal, run, tiny


@pytest.fixture(scope="module", params=["annotation", "annotation_fast"])
def tagger(request, tiny_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    run("train", *tiny(tiny_data, folder, request.param))
    return folder


@pytest.fixture
def photos(tiny_data):
    Path("photos").mkdir()
    for number, name in enumerate(("=a.jpg", "b.jpg", "c.jpg")):
        shutil.copy(tiny_data / f"corel5k/images/test_000{number}.jpeg", f"photos/{name}")
    Path("tags.csv").write_text("File;Tags\n=a.jpg;Meadow,=1+1\nc.jpg;sea\nelsewhere.jpg;sea\n")
    return "source=photos"


def predictions():
    return json.loads(Path("out/predictions.json").read_text())


def test_a_run_reports_both_protocols_for_every_system(tagger):
    figures = metrics(tagger)
    for system in ("", "_network", "_neighbours", "_lattice"):
        for name in ("precision", "recall", "f1", "roc_auc", "completion_recall", "completion_coverage"):
            assert 0 < figures[f"test/{name}{system}"] <= 1
    assert figures["test/f1_low"] <= figures["test/f1"] <= figures["test/f1_high"]
    assert ("test/f1_regions" in figures) == (read_checkpoint(tagger / "checkpoints/best.ckpt").step > 0)
    assert all(part in (tagger / "report.html").read_text() for part in ("95% interval", "Completions, explained"))
    run("eval", f"ckpt={tagger}/checkpoints/best.ckpt", "run.dir=again")
    assert metrics("again") == figures


def test_completion_keeps_given_tags_and_explains_the_others(tagger, photos, capsys):
    run(
        "predict",
        f"ckpt={tagger}/checkpoints/best.ckpt",
        photos,
        "tags=tags.csv",
        "explain=true",
        "count=3",
        "threshold=0",
        "run.dir=out",
    )
    assert "elsewhere.jpg" in capsys.readouterr().out
    assert [[one["tag"] for one in entry["tags"] if one["given"]] for entry in predictions()] == [
        ["Meadow", "=1+1"],
        [],
        ["sea"],
    ]
    for entry in predictions():
        added, why = [one for one in entry["tags"] if not one["given"]], entry["explanation"]
        assert len({one["tag"].lower() for one in entry["tags"]}) == len(entry["tags"])
        assert len(added) == 3
        assert [one["score"] for one in added] == sorted((one["score"] for one in added), reverse=True)
        for one in added:
            parts = [neighbour["contributed"].get(one["tag"], 0) for neighbour in why["neighbours"]]
            assert one["score"] == pytest.approx(min(1, why["network"][one["tag"]] + sum(parts)), abs=1e-3)
    rows = list(csv.reader(Path("out/predictions.csv").read_text("utf-8-sig").splitlines()))
    assert rows[2] == ["photos/=a.jpg", "'=1+1", "1.0", "given"]
    assert len(rows) == 1 + 3 + 9
    assert len(list(Path("out/pictures").iterdir())) == 3


def test_a_broken_image_keeps_its_tags(tagger, photos, capsys):
    Path("photos/c.jpg").write_text("broken")
    words = [f"ckpt={tagger}/checkpoints/best.ckpt", photos, "tags=tags.csv", "run.dir=out"]
    assert "1 of 3" in refusal(capsys, "predict", *words)
    assert predictions()[2]["tags"] == [{"tag": "sea", "score": 1, "given": True}]
    Path("tags.csv").write_text("x.jpg,sea")
    assert "names none of the images" in refusal(capsys, "predict", *words)


def test_a_folder_with_a_table_trains_and_its_features_are_cached(tiny_data, capsys, monkeypatch):
    shutil.copytree(tiny_data / "corel5k/images", "mine")
    samples = json.loads((tiny_data / "corel5k/train.json").read_text())["samples"]
    rows = [f"{one['image_name']}\t{','.join(one['image_labels'][: number % 5])}" for number, one in enumerate(samples)]
    Path("mine/my tags.tsv").write_text("\n".join(["photo\tkeywords", *rows]))
    run("train", *tiny("mine", "first", "annotation_fast"))
    assert f"{14 + 37} training and 0 test images have no tag" in capsys.readouterr().out  # empty, and unlisted
    monkeypatch.delattr(KernelTagger, "features")
    run("train", *tiny("mine", "second", "annotation_fast"))
    assert metrics("second") == metrics("first")


def test_training_images_are_never_scored_as_their_own_neighbours(tiny_data, capsys):
    shutil.copytree(tiny_data / "corel5k", "corel5k")
    samples = [{"image_name": f"train_{number:04}.jpeg", "image_labels": [f"only {number}"]} for number in range(40)]
    for split in ("train", "test"):
        Path(f"corel5k/{split}.json").write_text(json.dumps({"samples": samples}))
    assert "Every test image" in refusal(capsys, "train", *tiny(".", "run", "annotation_fast"))
