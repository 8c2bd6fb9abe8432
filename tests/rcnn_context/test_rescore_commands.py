"""`experiment=rescore` with images and with several detectors, from training to the files that `predict` writes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import espalier
from tests.running import FEW_TRIALS, TINY_BACKBONE, metrics, refusal, run

QUICK = ["experiment=rescore", "logger=csv", "trainer.accelerator=cpu", "trainer.precision=32", *FEW_TRIALS.split()]
CPU = ["accelerator=cpu", "precision=32"]


def write_results(instances, file, seed):
    """Every box is too far to the right, and there is a false one beside it."""
    rng = np.random.default_rng(seed)
    results = []
    for annotation in json.loads(instances.read_text())["annotations"]:
        x, y, width, height = annotation["bbox"]
        ids = {"image_id": annotation["image_id"], "category_id": annotation["category_id"], "note": "mine"}
        results.append(ids | {"bbox": [x + rng.uniform(0.1, 0.4) * width, y, width, height], "score": rng.random()})
        results.append(ids | {"bbox": [*rng.uniform(0, 80, 2), width, height], "score": rng.random()})
    file.write_text(json.dumps(results))


@pytest.fixture(scope="module")
def folder(tiny_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    shutil.copytree(tiny_data / "coco/train2017", folder / "images")
    shutil.copy(tiny_data / "coco/annotations/instances_train2017.json", folder / "truth.json")
    for seed, name in enumerate("ab"):
        write_results(folder / "truth.json", folder / f"{name}.json", seed)
    return folder


@pytest.fixture(scope="module")
def seeing(folder):
    words = [f"data.root={folder}/truth.json", f"data.detections={folder}/a.json", "model.rescoring.use=visual"]
    run("train", *QUICK, *TINY_BACKBONE, *words, f"run.dir={folder}/run")
    return folder / "run"


def rescored_map(run_folder, results, *words):
    run("eval", f"ckpt={run_folder}", f"data.detections={results}", "trainer.accelerator=cpu", "run.dir=again", *words)
    return metrics("again")["test/map50_input"]


def test_predict_writes_the_moved_boxes_that_were_scored(folder, seeing):
    assert metrics(seeing)["test/map"] > metrics(seeing)["test/map_input"] + 0.1
    words = [f"images={folder}/images", f"annotations={folder}/truth.json", "explain=true", "run.dir=out", *CPU]
    run("predict", f"ckpt={seeing}", f"source={folder}/a.json", *words)
    assert rescored_map(seeing, "out/a.json") == pytest.approx(metrics(seeing)["test/map50"], abs=0.01)

    written = json.loads(Path("out/a.json").read_text())
    assert {entry["note"] for entry in written} == {"mine"}
    explained = json.loads(Path("out/explanations.json").read_text())
    caused = [image for image in explained if any(found["explanation"]["causes"] for found in image["objects"])]
    assert caused
    assert {path.name for path in Path("out/pictures").iterdir()} == {f"{image['image']}.jpg" for image in caused}


def test_python_gives_what_the_command_writes(folder, seeing):
    run("predict", f"ckpt={seeing}", f"source={folder}/a.json", f"images={folder}/images", "run.dir=out", *CPU)
    truth = json.loads((folder / "truth.json").read_text())
    image = truth["images"][0]
    given, written = (
        [entry for entry in json.loads(file.read_text()) if entry["image_id"] == image["id"]]
        for file in (folder / "a.json", Path("out/a.json"))
    )
    names = {category["id"]: category["name"] for category in truth["categories"]}
    boxes = [[x, y, x + width, y + height] for x, y, width, height in (entry["bbox"] for entry in given)]
    result = boxes, [entry["score"] for entry in given], [names[entry["category_id"]] for entry in given]

    model = espalier.load(seeing, accelerator="cpu", precision=32)
    objects = model.objects(result, image=folder / "images" / image["file_name"])
    assert [found["score"] for found in objects] == pytest.approx(
        sorted((entry["score"] for entry in written), reverse=True), abs=1e-3
    )
    assert model.objects(([], [], []), image=folder / "images" / image["file_name"]) == []


def test_mistakes_with_images(folder, seeing, capsys):
    words = ["predict", f"ckpt={seeing}", f"source={folder}/a.json", "run.dir=out"]
    assert "needs the images" in refusal(capsys, *words)
    shutil.copytree(folder / "images", "few", ignore=shutil.ignore_patterns("000003.jpg"))
    assert "has no file for 3" in refusal(capsys, *words, "images=few")
    for copy in ("a", "b"):
        shutil.copytree(folder / "images", f"twice/{copy}")
    assert "have the same id" in refusal(capsys, *words, "images=twice")
    run(*words, "rescorer=best")  # which then is one that needs no images
    assert Path("out/a.json").exists()


def as_voc_files(folder, name):
    truth = json.loads((folder / "truth.json").read_text())
    Path(name).mkdir()
    for category in truth["categories"]:
        entries = [
            entry
            for entry in json.loads((folder / f"{name}.json").read_text())
            if entry["category_id"] == category["id"]
        ]
        rows = [(entry["image_id"], entry["score"], *entry["bbox"]) for entry in entries]
        lines = [
            f"{image} {score} {x + 1} {y + 1} {x + width} {y + height}\n" for image, score, x, y, width, height in rows
        ]
        Path(name, f"{category['name']}.txt").write_text("".join(lines))
    return name


@pytest.mark.parametrize("is_voc", [False, True])
def test_two_detectors_are_fused(folder, capsys, is_voc):
    first = as_voc_files(folder, "a") if is_voc else f"{folder}/a.json"
    both = f"[{first},{folder}/b.json]"
    run(
        "train",
        *QUICK,
        f"data.root={folder}/truth.json",
        f"data.detections={both}",
        "model.images=false",
        "run.dir=run",
    )
    scored = metrics("run")
    assert scored["test/map50_input"] in (scored["test/map50_detector_1"], scored["test/map50_detector_2"])
    assert scored["test/map50"] >= scored["test/map50_wbf"] > scored["test/map50_input"] + 0.1

    assert "is 2 in this checkpoint, and 1 here" in refusal(capsys, "predict", "ckpt=run", f"source={first}")
    run("predict", "ckpt=run", f"source={both}", "run.dir=out")
    fused = "out/results" if is_voc else "out/a.json"
    assert rescored_map("run", f"[{fused},{fused}]") == pytest.approx(scored["test/map50"], abs=1e-3)
