"""Finding wrong labels in held-out predictions, and near-duplicates across splits."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from espalier.diagnosis.held_out import HeldOutBoxes, HeldOutLabels, HeldOutTags
from espalier.diagnosis.issue_outputs import COLUMNS, issue_rows
from espalier.diagnosis.label_issues import find_label_issues
from espalier.diagnosis.near_duplicates import find_near_duplicates
from espalier.records import Box, Candidates, Detections, Record, Records
from tests.running import refusal, run

CLASSES = ["cat", "dog"]
LEFT, RIGHT = (10.0, 10.0, 50.0, 50.0), (100.0, 10.0, 140.0, 50.0)


def ranked(held_out):
    return sorted(find_label_issues(held_out), key=lambda issue: -issue.score)


def test_planted_box_errors_come_first_with_their_kinds():
    labels = {row: (Box("cat", *LEFT), Box("dog", *RIGHT)) for row in range(50)}
    labels[3] = (Box("cat", *LEFT),)
    labels[4] = (Box("cat", *LEFT), Box("cat", *RIGHT))
    labels[5] = (Box("cat", 30, 20, 70, 60), Box("dog", *RIGHT))
    labels[6] = (Box("cat", *LEFT), Box("dog", 90, 0, 200, 100, ignore=True))  # a crowd, which is no error
    records = Records.pack(Path(), [Record(f"{row}.jpg", boxes) for row, boxes in labels.items()])
    head_of_the_cat, clutter = (12, 12, 30, 30), (60, 70, 80, 90)
    found = Detections(
        np.array([LEFT, RIGHT, head_of_the_cat, clutter]), np.array([0.9, 0.8, 0.2, 0.05]), np.arange(4) % 2
    )

    issues = ranked(HeldOutBoxes(records, CLASSES, Candidates.join([found] * 50)))
    assert {(issue.row, issue.kind, issue.suggestion.label) for issue in issues if issue.score > 0.3} == {
        (3, "missing_box", "dog"),
        (4, "wrong_class", "dog"),
        (5, "poor_box", "cat"),
    }
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in issue_rows(issues[:3], [], {})]
    assert {row["kind"]: row["x1"] for row in rows[1:]} == {"missing_box": 100, "wrong_class": 100, "poor_box": 30}


def test_a_label_only_image_of_another_class_is_found():
    records = Records.pack(Path(), [Record(f"{row}.jpg", labels=("cat",)) for row in range(3)])
    scores = [(0.9, 0.1), (0.45, 0.55), (0.02, 0.98)]
    likeliest = Candidates.join([Detections(np.zeros((2, 4)), np.array(pair), np.arange(2)) for pair in scores])
    issues = ranked(HeldOutLabels(records, CLASSES, likeliest))
    assert [(issue.row, issue.suggestion, issue.score > 0.5) for issue in issues] == [
        (2, "dog", True),
        (1, "dog", False),
    ]


def test_planted_tag_errors_come_before_a_tag_that_the_model_never_learnt():
    rng = np.random.default_rng(0)
    truth = rng.random((300, 8)) < 0.3
    scores = np.where(truth, rng.uniform(0.5, 1, truth.shape), rng.uniform(0, 0.1, truth.shape))
    scores[:, 7] = rng.uniform(0, 0.1, 300) ** 3
    planted = {(int(row), int(rng.integers(7))) for row in rng.permutation(300)[:20]}
    targets = truth.copy()
    for row, tag in planted:
        targets[row, tag] ^= True
    records = Records.pack(Path(), [Record(f"{row}.jpg") for row in range(300)])

    issues = ranked(HeldOutTags(records, list("01234567"), targets, scores))[:20]
    assert len({(issue.row, int(issue.label or issue.suggestion)) for issue in issues} & planted) >= 18
    assert {issue.kind for issue in issues} == {"missing_tag", "wrong_tag"}


def test_altered_copies_of_real_photos_are_found_and_no_others(shared):
    photos = sorted((shared / "data/coco/val2017").iterdir())
    changes = [
        lambda image: image.resize((image.width // 3, image.height // 2)),
        ImageOps.mirror,
        ImageOps.grayscale,
        lambda image: ImageEnhance.Brightness(image).enhance(0.6),
        lambda image: ImageOps.crop(image, min(image.size) // 100),
    ]
    for number, change in enumerate(changes):
        content = io.BytesIO()
        change(Image.open(photos[number]).convert("RGB")).save(content, "JPEG", quality=40)
        Path(f"{number}.jpg").write_bytes(content.getvalue())
    for name in ("black.png", "white.png"):
        Image.new("RGB", (64, 64), name[:5]).save(name)

    train = Records.pack(Path(), [Record(str(file)) for file in (*photos[:100], "black.png")])
    test = Records.pack(Path(), [Record(str(file)) for file in (*photos[100:], *Path().glob("*.jpg"), "white.png")])
    pairs = find_near_duplicates({"train": train, "test": test})
    assert {pair.path.name: pair.original for pair in pairs} == {f"{n}.jpg": photos[n] for n in range(len(changes))}


@pytest.mark.parametrize(("word", "message"), [("folds=1", "folds is 0"), ("trainer.devices=2", "one device")])
def test_mistakes_in_a_label_check_are_named(trained, capsys, word, message):
    assert message in refusal(capsys, "check", f"ckpt={trained}", word)


def test_without_folds_only_unseen_images_are_judged(trained, capsys):
    run("check", f"ckpt={trained}", "folds=0", "run.dir=out", "trainer.accelerator=cpu")
    assert "Fold" not in capsys.readouterr().out
    table = Path("out/label_issues.csv").read_text("utf-8-sig")
    assert '"test"' in table
    assert '"train"' not in table
