import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import espalier
from annotation.fitted import FittedCompletion
from annotation.taggers.networks import KernelTagger
from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.errors import UserError
from espalier.io.tensor_files import write_tensors
from tests.running import FIXTURES, metrics, refusal, run, tiny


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


def given_names(entry):
    return [tag["tag"] for tag in entry["tags"] if tag["given"]]


def test_a_run_reports_both_protocols_for_every_system(tagger):
    run_metrics = metrics(tagger)
    for system in ("", "_network", "_neighbours", "_lattice"):
        for name in ("precision", "recall", "f1", "roc_auc", "completion_recall", "completion_coverage"):
            assert 0 < run_metrics[f"test/{name}{system}"] <= 1
    assert run_metrics["test/f1_low"] <= run_metrics["test/f1"] <= run_metrics["test/f1_high"]
    assert ("test/f1_regions" in run_metrics) == (read_checkpoint(tagger / "checkpoints/best.ckpt").step > 0)
    assert all(part in (tagger / "report.html").read_text() for part in ("95% interval", "Completions, explained"))
    run("eval", f"ckpt={tagger}/checkpoints/best.ckpt", "run.dir=again")
    assert metrics("again") == run_metrics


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
    assert list(map(given_names, predictions())) == [["Meadow", "=1+1"], [], ["sea"]]
    for entry in predictions():
        added = [tag for tag in entry["tags"] if not tag["given"]]
        explanation = entry["explanation"]
        assert len({tag["tag"].lower() for tag in entry["tags"]}) == len(entry["tags"])
        assert len(added) == 3
        assert [tag["score"] for tag in added] == sorted((tag["score"] for tag in added), reverse=True)
        for tag in added:
            parts = [neighbour["contributed"].get(tag["tag"], 0) for neighbour in explanation["neighbours"]]
            assert tag["score"] == pytest.approx(min(1, explanation["network"][tag["tag"]] + sum(parts)), abs=1e-3)
    rows = list(csv.reader(Path("out/predictions.csv").read_text("utf-8-sig").splitlines()))
    assert rows[2] == ["photos/=a.jpg", "'=1+1", "1.0", "given"]
    assert len(rows) == 1 + 3 + 9
    assert len(list(Path("out/pictures").iterdir())) == 3


@pytest.mark.parametrize("experiment", ["annotation", "annotation_fast"])
def test_the_stages_result_is_stored_as_the_last_release_stored_it(experiment):
    stored = read_checkpoint(FIXTURES / "format2" / experiment).results["completion"]
    written = FittedCompletion.from_state_dict(stored).state_dict()
    assert written.keys() == stored.keys()
    assert written["bank"].pop("files") == stored["bank"].pop("files")
    for key in ("bank", "head"):
        assert_close(written[key], stored[key], rtol=0, atol=0)
    for key in ("choices", "thresholds", "figures"):
        assert written[key] == stored[key]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda header: header["config"]["model"]["completion"].update(variance=2), "model.completion.variance=2"),
        (lambda header: header["blueprint"].pop("size"), "size of its model spec"),
    ],
    ids=["settings", "spec"],
)
def test_a_checkpoint_with_a_wrong_value_is_refused_by_name(damage, message):
    content = torch.load(FIXTURES / "format2/annotation_fast/checkpoints/best.ckpt", weights_only=True)
    damage(content["espalier"])
    write_tensors(Path("damaged.ckpt"), content)
    with pytest.raises(UserError, match=message):
        espalier.load("damaged.ckpt", accelerator="cpu")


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
    rows = []
    for number, sample in enumerate(samples):
        kept_tags = sample["image_labels"][: number % 5]
        rows.append(f"{sample['image_name']}\t{','.join(kept_tags)}")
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
