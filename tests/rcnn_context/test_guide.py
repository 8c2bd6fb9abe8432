"""The commands and code of docs/rescoring.md and docs/rcnn_context.md."""

import json
import re
import shutil
from pathlib import Path

import numpy as np

from tests.running import CHECKOUT, follow, metrics


def code_blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.S))


def read_json(path):
    return json.loads(Path(path).read_text())


def results_with_duplicates(instances):
    """Each object is found twice, and the second box is a little off and scores less."""
    rng = np.random.default_rng(0)
    results = []
    for annotation in read_json(instances)["annotations"]:
        x, y, width, height = annotation["bbox"]
        ids = {"image_id": annotation["image_id"], "category_id": annotation["category_id"]}
        score = rng.uniform(0.4, 1)
        results.append(ids | {"bbox": [x, y, width, height], "score": score})
        results.append(ids | {"bbox": [x + 0.05 * width, y, width, height], "score": 0.9 * score})
    return results


def test_the_guide_leads_from_results_to_rescored_results(tiny_data, capsys):
    shutil.copy(tiny_data / "coco/annotations/instances_train2017.json", "instances.json")
    Path("results.json").write_text(json.dumps(results_with_duplicates("instances.json")))
    new_results = results_with_duplicates(tiny_data / "coco/annotations/instances_val2017.json")
    Path("new_results.json").write_text(json.dumps(new_results))

    shutil.copy("results.json", "second.json")
    shutil.copy("new_results.json", "new_second.json")
    shutil.copytree(tiny_data / "coco/train2017", "images")
    shutil.copytree(tiny_data / "coco/val2017", "photos")

    assert follow(code_blocks("docs/rescoring.md", "sh"), tiny_data) == 7
    assert "test/map50_visual" in metrics("runs/rescore")
    shown = json.loads(code_blocks("docs/rescoring.md", "json"))["objects"][0]
    written = next(found for image in read_json("runs/explained/explanations.json") for found in image["objects"])
    assert (written.keys(), written["explanation"].keys()) == (shown.keys(), shown["explanation"].keys())

    printed = capsys.readouterr().out
    for line in code_blocks("docs/rescoring.md", "text").splitlines():
        assert (
            line.rstrip(".0123456789 ").partition(" in use")[0] in printed
        )  # the test's runs are shorter, so their numbers differ
    for run in ("runs/demo", "runs/rescore"):
        assert metrics(run)["test/map50"] > metrics(run)["test/map50_input"]
    assert read_json("runs/rescored/new_results.json")[0].keys() == new_results[0].keys()
    confident = read_json("runs/confident/new_results.json")
    assert len(confident) < len(new_results)
    assert min(entry["score"] for entry in confident) >= 0.3

    variables = {}
    exec(code_blocks("docs/rescoring.md", "python"), variables)
    first, duplicate = variables["new_scores"]
    assert first > duplicate
    assert variables["objects"][0]["label"] == "dog"


def test_the_method_pages_commands(tiny_data):
    Path("photos").mkdir()
    shutil.copy(tiny_data / "coco/val2017/000001.jpg", "photos")
    assert follow(code_blocks("docs/rcnn_context.md", "sh"), tiny_data) == 2
    (predictions,) = Path("runs").glob("predict-*/predictions.json")
    assert "objects" in read_json(predictions)[0]
