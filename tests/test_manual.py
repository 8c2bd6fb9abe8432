"""The commands and code of the README and the docs, and the package as users install it."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import espalier
from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.settings.composition import compose
from espalier.training.wiring import build_method
from tests.running import CHECKOUT, HAS_ONNX, TINY, follow, metrics, run, tiny

PHOTO_COUNT = 11


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.S)


def follow_page(page, root):
    return follow("".join(blocks(page, "sh")), root)


def run_example(page, telltale):
    """Run the page's one Python example that contains `telltale`, and return its variables."""
    (code,) = [code for code in blocks(page, "python") if telltale in code]
    variables = {}
    exec(code, variables)
    return variables


def advice(page, command):
    """The settings in each row of the page's table that has a column "Add to `command`"."""
    rows = re.search(rf"\| Add to `{command}` \|.*\n.*\n((?:\|.*\n)+)", (CHECKOUT / page).read_text())[1]
    cells = [row.split("|")[2] for row in rows.splitlines()]
    return [re.findall(r"`([\w.]+=[^`]+)`", cell) for cell in cells]


def predict_with_each_advice(page, checkpoint):
    for row, settings in enumerate(advice(page, "predict")):
        run("predict", f"ckpt={checkpoint}", "source=photos/000001.jpg", f"run.dir=runs/advice-{row}", *settings)
        assert len(predictions_in(f"runs/advice-{row}")) == 1


def predictions_in(folder):
    return json.loads((Path(folder) / "predictions.json").read_text())


@pytest.fixture
def photos(tiny_data):
    shutil.copytree(tiny_data / "coco/val2017", "photos")


def test_the_readmes_commands(tiny_data, photos):
    Path("tags.csv").write_text("000001.jpg,sea")
    assert follow_page("README.md", tiny_data) >= 8
    assert len(list(Path("runs").glob("export-*/model.onnx"))) == HAS_ONNX
    assert len(list(Path("runs").glob("predict-*/predictions.json"))) == 2


@pytest.fixture
def cells(tiny_data, monkeypatch):
    """Stands in for the guide's blood cells. It has two of their class names, and no hierarchy."""
    monkeypatch.setitem(TINY, "yolo9000_fast", TINY["yolo9000_fast"].replace("model.tree={root}/sample.tree ", ""))
    shutil.copytree(tiny_data / "coco", "cells")
    for file in Path("cells/annotations").glob("*.json"):
        file.write_text(file.read_text().replace('"dog"', '"RBC"').replace('"boat"', '"WBC"'))


def test_the_detector_guide_leads_from_one_folder_to_predictions(tiny_data, cells, photos):
    assert follow_page("docs/detector.md", tiny_data) == 3
    assert {"test/map50", "test/map"} <= metrics("runs/cells").keys()
    assert len(list(Path("runs/cells-photos/pictures").iterdir())) == PHOTO_COUNT
    predict_with_each_advice("docs/detector.md", "runs/cells")

    shown = json.loads(blocks("docs/detector.md", "json")[0])
    assert predictions_in("runs/cells-photos")[0].keys() == shown.keys()
    detection = espalier.load("runs/cells")("photos/000001.jpg", threshold=0.001)["objects"][0]
    assert detection.keys() == shown["objects"][0].keys()
    assert detection["score"] == pytest.approx(detection["probability"] * detection["objectness"], abs=1e-3)


def test_the_guide_to_errors(trained, tiny_data):
    for name in ("first", "second"):
        shutil.copytree(trained, f"runs/{name}")
    shutil.copy(tiny_data / "coco/annotations/instances_val2017.json", "instances.json")
    objects = json.loads(Path("instances.json").read_text())["annotations"]
    results = [{key: one[key] for key in ("image_id", "category_id", "bbox")} | {"score": 0.9} for one in objects]
    Path("results.json").write_text(json.dumps(results))
    script = blocks("docs/errors.md", "sh")[0].replace("ckpt=runs/first ", "ckpt=runs/first trainer.max_steps=2 ")
    assert follow(script, tiny_data) == 3
    (scored,) = Path("runs").glob("eval-results-*")
    assert metrics(scored)["test/map50"] == pytest.approx(1)
    assert len([*Path("runs").glob("check-*/label_issues.csv"), *Path("runs").glob("compare-*/comparison.csv")]) == 2


def test_the_detector_guide_in_python(tiny_data, cells, photos, monkeypatch):
    shortening = tiny(tiny_data, "run", "yolo9000_fast")[2:]
    monkeypatch.setattr(espalier, "train", partial(espalier.train, *shortening))
    example = run_example("docs/detector.md", "espalier.train")
    assert example["run"].metrics == metrics("run")
    assert example["run"].report.is_file()
    assert "val/map50" in example["validation"].metrics
    assert example["prediction"]["image"] == f"photos/{PHOTO_COUNT:06}.jpg"


def test_the_guide_to_classes_without_boxes_leads_to_predictions(tiny_data, photos):
    shutil.copytree(tiny_data / "coco", "boxes")
    shutil.copytree(tiny_data / "imagenet/ILSVRC/Data/CLS-LOC/train", "labels")
    Path("things.yaml").write_text(blocks("docs/own_classes.md", "yaml")[0])
    assert follow_page("docs/own_classes.md", tiny_data) == 4
    assert "scenery" in read_checkpoint("runs/mine").spec["tree"]["ids"]
    assert "test/top1" in metrics("runs/mine")
    assert len(predictions_in("runs/mine-photos")) == PHOTO_COUNT
    predict_with_each_advice("docs/own_classes.md", "runs/mine")


@pytest.mark.parametrize(
    "settings", [*advice("docs/detector.md", "train"), *advice("docs/own_classes.md", "train")], ids=" ".join
)
def test_the_settings_that_the_guides_advise_are_accepted(settings):
    usual = ["experiment=yolo9000_fast", "data.root=."]
    config = compose([*usual, *settings])
    build_method(config)
    assert config != compose(usual)


def test_the_commands_for_the_papers_have_valid_settings():
    """They need the whole data sets, so they are not run."""
    commands = re.findall(r"^espalier (?:train|check) (.*)", "".join(blocks("docs/paper_run.md", "sh")), re.M)
    configs = [compose(shlex.split(command, comments=True)) for command in commands]
    assert {config["experiment"] for config in configs} == {"yolo9000", "rcnn_context", "annotation"}
    assert {config["recipe"] for config in configs} == {"full"}


@pytest.fixture
def shipped(trained, tiny_data, photos):
    """The files that the guide to shipping starts from."""
    shutil.copytree(trained, "runs/cells")
    shutil.copy("photos/000001.jpg", "photo.jpg")
    shutil.copy(tiny_data / "coco/annotations/instances_val2017.json", "instances.json")


def test_the_shipping_guide_in_python(shipped):
    example = run_example("docs/shipping.md", "espalier.load")
    assert Path("drawn.jpg").exists()
    assert len(example["more"]["objects"]) > len(example["prediction"]["objects"])
    assert len(example["predictions"]) == PHOTO_COUNT


def test_the_shipping_guides_exported_files(tiny_data, shipped):
    assert follow_page("docs/shipping.md", tiny_data) == 3
    assert json.loads(Path("runs/for-coco/results.json").read_text())
    assert Path("runs/for-voc/results/comp4_det_test_dog.txt").exists()
    if not HAS_ONNX:
        return

    example = run_example("docs/shipping.md", "onnxruntime")
    objects = espalier.load("runs/cells", accelerator="cpu", precision=32)("photo.jpg")["objects"]
    assert objects
    assert example["labels"] == [detection["label"] for detection in objects]
    np.testing.assert_allclose(example["scores"], [detection["score"] for detection in objects], atol=0.02)
    np.testing.assert_allclose(example["boxes_in_pixels"], [detection["box"] for detection in objects], atol=1)


@pytest.mark.parametrize("part", ["TreeSoftmax", "BoostedModel", "Completion"])
def test_the_parts_alone(part):
    """Each example asserts its own result."""
    assert part in run_example("docs/shipping.md", part)


def anchors_in(page):
    """As GitHub makes them from the headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken, "\n".join(broken)


def test_a_wheel_works_beside_the_users_own_data_and_configs(tiny_data):
    """The new environment borrows this one's other packages."""
    shutil.copytree(
        CHECKOUT, "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    )
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "./source"], check=True)
    shutil.rmtree("source")
    venv.create("new")
    subprocess.run([*pip, "--python=new", "install", *offline, *Path().glob("*.whl")], check=True)
    (next(Path("new").rglob("site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    Path("data").mkdir()
    Path("data.py").write_text("MINE = True")
    Path("configs/experiment").mkdir(parents=True)
    Path("configs/experiment/mine.yaml").write_text(blocks("docs/running.md", "yaml")[0])
    words = tiny(tiny_data, "run", "yolo9000_fast")[1:]
    subprocess.run(["new/bin/espalier", "train", "--config-dir", "configs", "experiment=mine", *words], check=True)
    assert "test/map50" in metrics("run")
    script = """import data, espalier, numpy
assert data.MINE and "/new/" in espalier.__file__
print(espalier.load("run/checkpoints/best.ckpt").predictor.checkpoint.config["data"]["balance"])"""
    Path("mine.py").write_text(script)
    assert subprocess.check_output(["new/bin/python", "mine.py"], text=True) == "0.8\n"

    said = subprocess.run(
        ["new/bin/python", "-X", "importtime", "new/bin/espalier", "--help"], capture_output=True, text=True
    )
    assert all(f"\n  {file.stem} " in said.stdout for file in CHECKOUT.glob("configs/experiment/*.yaml"))
    assert not re.search("torch|hydra|numpy", said.stderr)
