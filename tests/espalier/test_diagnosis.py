"""The report's explanation of errors, for a results file whose mistakes are known, and for a checkpoint."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import espalier
from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.diagnosis.results import advice_from_curves
from espalier.report.folding import MOST_MEMBERS, fold_classes
from espalier.vision.colours import PALETTE, colours_of
from espalier.vision.drawing import CaptionedBox, draw_boxes
from espalier.vision.images import DecodedImage
from tests.browser import in_browser
from tests.running import metrics, refusal, run
from yolo9000.wordtree import WordTree

ODD_NAME = "</script><b>'x\""
FILLERS = [f"bird {number:02}" for number in range(30)]
NAMES = ["dog", "beagle", "poodle", ODD_NAME, "platelet", *FILLERS]
WORDS = ["eval", "detections=results.json", "data.root=truth.json", "run.dir=out"]


@pytest.fixture
def files():
    """In each of 40 images a beagle is found, or taken for something else. Tiny platelets are never found."""
    taken_for = ["poodle"] * 6 + ["dog"] * 3 + [ODD_NAME] * 2 + ["beagle"] * 29
    objects, results = [], []
    for image, name in enumerate(taken_for):
        Image.new("RGB", (200, 100), (image, 90, 120)).save(f"{image}.jpg")
        found = FILLERS[image % 30] if image < 30 else NAMES[image % 4]
        for label, box in (("beagle", [10, 10, 50, 50]), ("platelet", [80, 80, 9, 9]), (found, [120, 10, 60, 60])):
            objects.append({"id": len(objects), "image_id": image, "category_id": NAMES.index(label), "bbox": box})
        for label, box in ((name, [11, 10, 50, 50]), (found, [120, 10, 60, 61])):
            results.append({"image_id": image, "category_id": NAMES.index(label), "bbox": box, "score": 0.9})
    truth = {
        "images": [{"id": image, "file_name": f"{image}.jpg", "width": 200, "height": 100} for image in range(40)],
        "annotations": objects,
        "categories": [{"id": index, "name": name} for index, name in enumerate(NAMES)],
    }
    Path("truth.json").write_text(json.dumps(truth))
    Path("results.json").write_text(json.dumps(results))
    tree = {"dog": ["beagle", "poodle"], "bird": FILLERS, "thing": [ODD_NAME, "platelet"]}
    Path("tree.yaml").write_text(json.dumps(tree))


def test_eval_explains_a_results_file_without_a_checkpoint(files, capsys):
    run(*WORDS, "model.tree=tree.yaml")
    printed = capsys.readouterr().out
    for row in ("wrong class +11", "sibling +6", "ancestor +3", "unrelated +2", "miss +40", "duplicate +0"):
        assert re.search(row, printed)
    assert re.search(r"platelet +40 +0.000 +0.000 +0.000", printed)
    assert "100% of the 40 missed objects of the class platelet are under 24 pixels" in printed
    assert "Of the 11 that reach the threshold, 6 take beagle for poodle" in printed
    assert metrics("out")["test/map50_lost_miss"] == pytest.approx(1 / len(NAMES))


def test_results_need_no_images_and_their_scores_may_have_any_scale(files):
    run(*WORDS)
    for image in Path().glob("*.jpg"):
        image.unlink()
    Path("1.jpg").write_text("no image")
    results = json.loads(Path("results.json").read_text())
    Path("results.json").write_text(json.dumps([one | {"score": -2.5} for one in results]))
    run(*WORDS[:-1], "run.dir=other")
    assert metrics("other") == metrics("out")


def test_misses_without_a_cause_are_a_finding_too(files, capsys):
    truth = json.loads(Path("truth.json").read_text())
    for annotation in truth["annotations"][1::3]:
        annotation["bbox"] = [70, 60, 40, 40]
    Path("truth.json").write_text(json.dumps(truth))
    run(*WORDS)
    assert "Of these 40, 40 are of the class platelet" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [(WORDS[:2], "data.root"), ([*WORDS, "threshold=high"], "number"), ([*WORDS, "split=val"], "no setting split")],
)
def test_mistakes_in_scoring_results_are_named(files, capsys, words, message):
    assert message in refusal(capsys, *words)


def test_a_browser_clicks_from_the_folded_matrix_to_the_examples(files):
    run(*WORDS, "model.tree=tree.yaml")
    script = """
        const rows = () => all("#matrix th[scope=row]").map(heading => heading.textContent);
        const folded = rows();
        all("#matrix td button").find(button => button.title === "beagle, predicted as poodle").click();
        const captions = all("dialog[open] figcaption").map(caption => caption.textContent);
        const widths = await Promise.all(all("dialog img").map(image => image.decode().then(() => image.naturalWidth)));
        document.querySelector("dialog button").click();
        all("#matrix th button")[0].click();
        return [folded, captions, widths, rows(), all("dialog[open]").length, all("b").length];"""
    folded, captions, widths, opened, dialogs, bold = in_browser("out/report.html", script)
    assert {"beagle", ODD_NAME, "background"} < set(folded)
    assert len(folded) <= MOST_MEMBERS + 1
    assert sorted(captions) == [f"wrong class: poodle 0.90, IoU 0.96 with beagle\n{image}.jpg" for image in range(6)]
    assert widths == [192] * 6
    assert set(opened[:-2]) < set(FILLERS)
    assert (opened[-2:], dialogs, bold) == (["other classes", "background"], 0, 0)


@given(st.integers(1, 900), st.integers(0, 100))
def test_folding_keeps_every_class_and_makes_no_large_group(count, seed):
    rng = np.random.default_rng(seed)
    parents = [int(rng.integers(-1, min(node, 12))) for node in range(count + 12)]
    tree = WordTree([str(node) for node in range(count + 12)], parents)
    nodes = rng.permutation(len(tree))[:count]

    def labels(group):
        assert len(group.get("members", ())) <= MOST_MEMBERS
        return [group["label"]] if "label" in group else [one for part in group["members"] for one in labels(part)]

    for hierarchy in (None, tree.of_classes(nodes)):
        assert sorted(labels(fold_classes([tree.names[node] for node in nodes], hierarchy))) == list(range(count))


def test_predict_takes_the_threshold_that_validated_best(trained, tiny_data, capsys):
    threshold = read_checkpoint(trained).spec["threshold"]
    run("eval", f"ckpt={trained}", "split=val", "run.dir=out", "trainer.accelerator=cpu")
    assert f"at a threshold of {threshold:.3g}" in capsys.readouterr().out
    assert metrics("out")["val/box_f1"] > 0

    model = espalier.load(trained, accelerator="cpu", precision=32)
    photos = tiny_data / "coco/val2017"
    assert model(photos) == model(photos, threshold=threshold) != model(photos, threshold=threshold / 2)


def test_a_longer_run_is_advised_only_while_validation_rises():
    def curves(*scores):
        return [{"step": 100 * step, "val/score": score} for step, score in enumerate(scores, 1)]

    assert "trainer.max_steps=600" in advice_from_curves(curves(0.2, 0.3, 0.4))[0]
    assert advice_from_curves(curves(0.2, 0.4, 0.405)) == advice_from_curves(curves(0.5, 0.3, 0.4)) == []


@given(st.sets(st.integers(0, 999), min_size=1, max_size=len(PALETTE)))
def test_the_classes_of_an_image_have_different_colours(numbers):
    labels = [str(number) for number in numbers]
    assert len(set(colours_of(labels, [str(number) for number in range(1000)]).values())) == len(labels)


def test_a_class_of_a_small_set_keeps_its_colour():
    assert colours_of(["WBC"], ["RBC", "WBC"])["WBC"] == colours_of(["RBC", "WBC"], ["RBC", "WBC"])["WBC"]


@given(st.integers(0, 1000))
def test_captions_lie_inside_the_image_and_do_not_cover_each_other(seed):
    corners = np.random.default_rng(seed).uniform(-20, 480, (40, 2))
    marks = [CaptionedBox([x, y, x + 40, y + 30], "cat", ["cat 0.99", "animal > cat"]) for x, y in corners]
    captions = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ImageDraw.ImageDraw, "rectangle", lambda _, box, fill=None, **__: fill and captions.append(box))
        draw_boxes(DecodedImage(np.zeros((480, 480, 3), np.uint8), (480, 480)), marks)
    coverage = np.zeros((480, 480), int)
    for x1, y1, x2, y2 in np.round(captions).astype(int):
        assert 0 <= x1 < x2 <= 480
        assert 0 <= y1 < y2 <= 480
        coverage[y1:y2, x1:x2] += 1
    assert len(captions) > 20
    assert coverage.max() == 1
