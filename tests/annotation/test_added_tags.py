"""Which tags `predict` adds, how it spells them, and that the run's metrics are of those very tags."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from PIL import Image
from sklearn import metrics as sk

import espalier
from annotation.adding import AddedTags
from annotation.evaluation.thresholds import best_threshold
from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.metrics.tags import NO_TAG, overall, per_tag
from tests.running import FIXTURES, metrics, run, tiny
from tests.twins import seeds

CPU = {"accelerator": "cpu", "precision": 32}
COLOURS = {"Colours/Red": (220, 30, 30), "GREEN": (30, 220, 30), "Sky Blue": (30, 30, 220)}


def f1_of_means(targets, predicted):
    occurs = targets.any(0)
    precision, recall, _, _ = sk.precision_recall_fscore_support(targets, predicted, average=None, zero_division=0)
    precision = precision[occurs].mean()
    recall = recall[occurs].mean()
    return precision, recall, 2 * precision * recall / max(precision + recall, 1e-12)


def as_table(columns, tag_count):
    return (columns[:, :, None] == np.arange(tag_count)).any(1)


@given(seeds)
def test_metrics_for_any_number_of_tags_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    targets = rng.random((12, 6)) < 0.4
    columns = np.where(rng.random((12, 3)) < 0.6, rng.random((12, 6)).argsort(1)[:, :3], NO_TAG)
    predicted = as_table(columns, 6)
    expected = sk.precision_recall_fscore_support(targets, predicted, average="micro", zero_division=0)[:3]
    assert overall(columns, targets) == pytest.approx(expected)
    assert per_tag(columns, targets).f1() == pytest.approx(f1_of_means(targets, predicted)[2])


def test_the_threshold_lies_midway_between_right_and_wrong_tags():
    targets = np.array([[1, 0, 0], [0, 1, 1]], bool)
    columns = np.array([[0, 1], [2, 1]])
    scores = np.array([[0.9, 0.2], [0.8, 0.6]])
    assert best_threshold(AddedTags(columns, scores), targets) == pytest.approx(0.4)
    assert best_threshold(AddedTags(np.full((2, 2), NO_TAG), np.zeros((2, 2))), targets) == 0


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    """Sixty images of one colour each, with that colour for a tag; and a run on them."""
    folder = tmp_path_factory.mktemp("album")
    (folder / "photos").mkdir()
    rng = np.random.default_rng(0)
    rows = ["file,tags"]
    for number, (tag, colour) in enumerate(list(COLOURS.items()) * 20):
        pixels = np.add(colour, rng.integers(-30, 30, (6, 8, 3))).astype(np.uint8)
        Image.fromarray(pixels).resize((96, 72), Image.Resampling.NEAREST).save(folder / f"photos/{number}.png")
        rows.append(f"{number}.png,{tag};")
    (folder / "photos/tags.csv").write_text("\n".join(rows))
    run("train", *tiny(folder / "photos", folder / "run", "annotation_fast"))
    return folder


def added(entry):
    return [tag["tag"] for tag in entry["tags"] if not tag["given"]]


def test_only_the_right_tag_is_added_and_in_the_users_spelling(album):
    model = espalier.load(album / "run/checkpoints/best.ckpt", **CPU)
    assert sorted(model.labels) == sorted(COLOURS)
    for tag, colour in COLOURS.items():
        image = np.add(colour, np.random.default_rng(1).integers(-30, 30, (6, 8, 3))).astype(np.uint8)
        image = image.repeat(12, 0).repeat(12, 1)
        assert added(model(image)) == [tag]
        assert added(model(image, tags=[tag.lower()])) == []


def test_added_tags_follow_the_spelling_of_the_given_table(album):
    Path("mine.csv").write_text("file,tags\n0.png,colours/RED;\nx.png,Green;\ny.png,Green;\nz.png,green;\n")
    words = [f"source={album}/photos/[0-3].png", "tags=mine.csv", "explain=true", "pictures=false", "run.dir=out"]
    run("predict", f"ckpt={album}/run/checkpoints/best.ckpt", *words, "precision=32")
    entries = json.loads(Path("out/predictions.json").read_text())
    assert list(map(added, entries)) == [[], ["Green"], ["Sky Blue"], ["colours/RED"]]


def test_a_table_in_one_call_leaves_later_calls_alone(album):
    model = espalier.load(album / "run", **CPU)
    red_photos = Path("red")
    red_photos.mkdir()
    for name in ("0.png", "3.png"):
        shutil.copy(album / "photos" / name, red_photos)
    before = model(red_photos)
    assert list(map(added, before)) == [["Colours/Red"], ["Colours/Red"]]

    Path("mine.csv").write_text("file,tags\n0.png,colours/RED;\n")
    assert list(map(added, model(red_photos, tags="mine.csv"))) == [[], ["colours/RED"]]
    assert model(red_photos) == before
    assert sorted(model.labels) == sorted(COLOURS)


def test_new_options_forget_the_spellings_of_an_earlier_table(album):
    model = espalier.load(album / "run", **CPU)
    Path("mine.csv").write_text("file,tags\n0.png,colours/RED;\n")
    with_table = model.predictor_with({"tags": "mine.csv"})
    with_table.known_tags([album / "photos/0.png"])
    assert "colours/RED" in with_table.labels
    assert sorted(with_table.with_options(**model.config.options).labels) == sorted(COLOURS)


def test_with_few_tags_the_headline_tells_a_good_model_from_a_bad_one(album):
    """At five tags an image, any model would have a precision of a third and a recall of 1."""
    run_metrics = metrics(album / "run")
    assert run_metrics["test/f1"] == run_metrics["test/predict_f1"] == pytest.approx(1)


def test_a_handful_of_test_images_gets_no_interval(album):
    report = (album / "run/report.html").read_text()
    assert "too few images" in report
    assert not re.search(r"[+-]0\.\d{3} to [+-]", report)
    assert "test/f1_low" not in metrics(album / "run")


def test_the_metrics_of_default_predict_are_what_predict_gives(tiny_data, capsys):
    run("train", *tiny(tiny_data, "run", "annotation_fast"))
    assert "test/predict_f1" in capsys.readouterr().out
    threshold = read_checkpoint("run/checkpoints/best.ckpt").results["completion"]["thresholds"]["annotation"]
    samples = json.loads((tiny_data / "corel5k/test.json").read_text())["samples"]
    paths = [tiny_data / "corel5k/images" / sample["image_name"] for sample in samples]
    run_metrics = metrics("run")

    for prefix, options in (("predict_", {}), ("", {"balanced": True})):
        model = espalier.load("run/checkpoints/best.ckpt", **options, **CPU)
        entries = model(paths)
        tags = sorted({*model.labels, *(tag for sample in samples for tag in sample["image_labels"])})
        targets = np.array([np.isin(tags, sample["image_labels"]) for sample in samples])
        predicted = np.array([np.isin(tags, added(entry)) for entry in entries])
        reported = [run_metrics[f"test/{prefix}{name}"] for name in ("precision", "recall", "f1")]
        assert f1_of_means(targets, predicted) == pytest.approx(reported, abs=1e-3)
        if not options:
            assert min(tag["score"] for entry in entries for tag in entry["tags"]) >= threshold > 0
            assert predicted.sum() < 5 * len(paths)


def test_a_tag_of_score_0_is_never_added(tiny_data):
    model = espalier.load(FIXTURES / "format2/annotation_fast/checkpoints/best.ckpt", count=1000, **CPU)
    scores = [tag["score"] for tag in model(tiny_data / "coco/val2017/000001.jpg")["tags"]]
    assert 5 <= len(scores) < len(model.labels)
    assert min(scores) > 0
