"""A test metric is about images that the model has not seen."""

import csv
import io
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.data.splits import make_splits
from espalier.io.cache import Cache
from espalier.io.curves import read_curves
from espalier.loading import integrity
from espalier.loading.identities import image_identity, label_identities
from espalier.loading.splitting import RecordedSplits
from espalier.records import Box, Record, Records
from espalier.training import lifecycle
from tests.running import metrics, refusal, run, tiny

TAGS = [f"tag{number}" for number in range(12)]
BOXES = ["model.tree=none", "trainer.max_steps=2", "data.workers=0"]


def noise(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((64, 64))


def write_tagged(folder, seeds):
    """With random tags, so that only a leak can give a good score."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with Path(folder, "tags.csv").open("a") as table:
        for seed in seeds:
            noise(seed).save(f"{folder}/{seed}.jpg")
            csv.writer(table).writerow([f"{seed}.jpg", ";".join(np.random.default_rng(seed).choice(TAGS, 3, False))])


def write_boxed(folder, seeds):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "classes.txt").write_text("cat\ndog")
    for seed in seeds:
        noise(seed).save(f"{folder}/{seed}.jpg")
        Path(folder, f"{seed}.txt").write_text(f"{seed % 2} 0.5 0.5 0.4 0.4")


def recorded(folder):
    checkpoint = read_checkpoint(f"{folder}/checkpoints/last.ckpt")
    (recorded_set,) = RecordedSplits.from_state_dict(checkpoint.data["splits"]).sets.values()
    return {split: identities.tolist() for split, identities in recorded_set.images.items()}


def score(capsys, folder, *words):
    """The metrics, and what was said."""
    shutil.rmtree("scored", ignore_errors=True)
    capsys.readouterr()
    run("eval", f"ckpt={folder}/checkpoints/best.ckpt", "run.dir=scored", *words)
    return metrics("scored"), capsys.readouterr().out


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    write_tagged(folder / "set", range(60))
    run("train", *tiny(folder / "set", folder / "run", "annotation_fast"))
    return folder / "run"


def test_eval_finds_the_runs_test_images_after_they_are_moved_retagged_and_joined_by_others(tagger, capsys):
    write_tagged("moved", [*range(60), *range(100, 130)])
    Path("moved/photos").mkdir()
    for photo in Path("moved").glob("*.jpg"):
        content = photo.read_bytes()
        Path("moved/photos", photo.name).write_bytes(content[:2] + b"\xff\xfe\x00\x06note" + content[2:])
        photo.unlink()
    scores, said = score(capsys, tagger, "data.root=moved")
    assert "Scoring 6 images" in said
    assert "30 new images are not" in said
    assert scores == metrics(tagger)


@pytest.mark.parametrize(("seeds", "count"), [(range(100, 150), 50), (range(100, 102), 2), ([*range(100, 140), 1], 40)])
def test_eval_scores_all_of_a_new_set_but_no_training_image(tagger, capsys, seeds, count):
    assert image_identity((tagger.parent / "set/1.jpg").read_bytes()) in recorded(tagger)["train"]
    write_tagged("new", seeds)
    scores, said = score(capsys, tagger, "data.root=new")
    assert f"Scoring {count} images" in said
    assert ("test/few_images" in scores) == (count < 50)


def test_a_set_of_nothing_but_training_images_is_refused(tagger, capsys):
    trained = recorded(tagger)["train"]
    seeds = [seed for seed in range(9) if image_identity((tagger.parent / f"set/{seed}.jpg").read_bytes()) in trained]
    write_tagged("old", seeds)
    assert "every image" in refusal(capsys, "eval", f"ckpt={tagger}/checkpoints/best.ckpt", "data.root=old")


def test_split_val_repeats_the_best_validation(trained, capsys):
    scores, _ = score(capsys, trained, "split=val")
    curves = read_curves(trained / "metrics.csv")
    best = max((row for row in curves if "val/score" in row), key=lambda row: row["val/score"])
    assert all(key.startswith("val/") for key in scores)
    for key in ("val/map50", "val/map50_label_only", "val/top1"):
        assert scores[key] == pytest.approx(best[key])


def test_split_val_does_not_score_a_tagger_on_what_it_has_memorised(tagger, capsys):
    scores, said = score(capsys, tagger, "split=val")
    assert "cross-validated" in said
    assert scores["val/f1"] == metrics(tagger)["val/f1"] < 0.6


def test_a_resumed_run_finds_its_moved_images_and_refuses_others(monkeypatch, capsys):
    write_boxed("set", range(40))
    with monkeypatch.context() as patch:
        patch.setattr(lifecycle, "_report", lambda *_: None)
        run("train", *tiny("set", "run"), *BOXES)
    before = recorded("run")

    write_boxed("other", range(100, 140))
    assert "other data" in refusal(capsys, "train", *tiny("other", "run"), *BOXES)
    write_boxed("relabelled", range(40))
    Path("relabelled/classes.txt").write_text("dog\ncat")
    assert "other labels" in refusal(capsys, "train", *tiny("relabelled", "run"), *BOXES)

    for file in [*Path("set").glob("[0-9]*")]:
        file.rename(f"set/renamed-{file.name}")
    run("train", *tiny("set", "run"), *BOXES)
    assert "32 training, 4 validation and 4 test" in capsys.readouterr().out
    assert recorded("run") == before


def test_a_copy_of_a_training_image_is_never_scored(capsys):
    write_boxed("set/train", range(20))
    write_boxed("set/val", [*range(20, 25), 0])
    write_boxed("set/test", [*range(30, 36), 1, 20])
    Path("set/data.yaml").write_text("{train: train, val: val, test: test, names: [cat, dog]}")
    run("train", *tiny("set", "run"), *BOXES)
    assert {split: len(images) for split, images in recorded("run").items()} == {"train": 20, "val": 5, "test": 6}
    assert metrics("run")["test/pictures_left_out"] == 2 / 8
    assert score(capsys, "run")[0] == metrics("run")


def test_a_run_that_starts_from_another_is_not_tested_on_what_that_one_learnt():
    write_boxed("set", range(40))
    run("train", *tiny("set", "first"), *BOXES)
    write_boxed("set", range(40, 80))
    run("train", *tiny("set", "second"), *BOXES, "seed=1", "init_from=first/checkpoints/best.ckpt")
    first, second = recorded("first"), recorded("second")
    assert all(set(first[split]) < set(second[split]) for split in first)
    assert sum(map(len, second.values())) == 80


def test_metrics_say_when_they_rest_on_little(capsys):
    write_boxed("set/train", range(20))
    write_boxed("set/val", range(20, 26, 2))
    Path("set/data.yaml").write_text("{train: train, val: val, names: [cat, dog]}")
    run("train", "--multirun", *tiny("set", "run"), *BOXES, "metric=test/map50")
    said = capsys.readouterr().out
    for shown in (said, Path("run/0/report.html").read_text()):
        assert "Only 3 images" in shown
        assert "No scored image has dog" in shown
    assert "from few images" in said.splitlines()[-1]
    assert (metrics("run/0")["test/few_images"], metrics("run/0")["test/classes_left_out"]) == (1, 0.5)


def test_a_class_that_is_scored_under_cocos_name_is_not_left_out():
    for folder, names in {"voc": "[sofa, dog]", "coco": "[couch, dog]"}.items():
        write_boxed(f"{folder}/train", range(20))
        write_boxed(f"{folder}/val", range(20, 26))
        Path(folder, "data.yaml").write_text(f"{{train: train, val: val, names: {names}}}")
    run("train", *tiny("voc", "run"), *BOXES)
    run("eval", "ckpt=run", "data.root=coco", "trainer.accelerator=cpu", "run.dir=scored")
    assert "test/classes_left_out" not in metrics("scored")


@given(st.integers(0, 1000), st.integers(3, 9))
def test_every_split_gets_its_share_of_a_rare_class(seed, rare):
    def record(number):
        labels = ["common", "usual" if number % 2 else "common"]
        if number < rare:
            labels[1] = "rare"
        return Record(f"{number}.jpg", tuple(Box(label, 0, 0, 5, 5) for label in labels))

    splits = make_splits(Records.pack(Path(), map(record, range(100))), None, 0.1, seed)
    assert sorted(record.file for part in splits for record in part) == sorted(f"{n}.jpg" for n in range(100))
    for part in (splits.val, splits.test):
        counts = Counter(record.boxes[1].label for record in part)
        assert counts["rare"] == 1
        assert 4 <= counts["usual"] <= 5


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9), st.integers(0, 9)), max_size=5), st.randoms())
def test_the_identity_of_labels_depends_on_them_and_not_on_their_order(corners, random):
    boxes = [Box(label, x, y, 10, 10) for label, x, y in corners]
    shuffled = random.sample(boxes, len(boxes))
    (identity,) = label_identities(Records.pack(Path(), [Record("a", tuple(boxes))]))
    others = [Record("b", (*boxes, Box("c", 1, 2, 10, 10))), Record("c", tuple(shuffled))]
    more, same = label_identities(Records.pack(Path(), others))
    assert identity == same != more


def test_images_that_differ_in_one_pixel_have_other_identities():
    identities = set()
    for kind in ("BMP", "PNG", "TIFF", "JPEG"):
        for shade in (0, 255):
            image = Image.new("L", (300, 300))
            file = io.BytesIO()
            image.putpixel((150, 150), shade)
            image.save(file, kind)
            identities.add(image_identity(file.getvalue()))
    assert len(identities) == 8


def test_the_integrity_check_keeps_the_chunks_that_it_has_done(monkeypatch):
    write_boxed("set", range(10))
    records = Records.pack(Path("set"), (Record(f"{seed}.jpg") for seed in range(10)))
    inspect = integrity.inspect
    looked_at = []

    def stopping_at_the_seventh(records, row, decode):
        if len(looked_at) == 6:
            raise SystemExit
        looked_at.append(records[row].file)
        return inspect(records, row, decode)

    monkeypatch.setattr(integrity, "IMAGES_PER_CACHE_ENTRY", 5)
    monkeypatch.setattr(integrity, "inspect", stopping_at_the_seventh)
    with pytest.raises(SystemExit):
        integrity.check_images({"train": records}, Cache("cache"))
    looked_at.clear()
    usable = integrity.check_images({"train": records}, Cache("cache"))[0]["train"]
    assert len(looked_at) == 5
    assert usable.identities.tolist() == [image_identity(records.path(row).read_bytes()) for row in range(10)]
