"""Result files that do not belong to their ground truth as they stand."""

import json
import random
from pathlib import Path

import pytest

from espalier.data.datamodules.results import ResultsDataModule
from espalier.errors import UserError
from espalier.loading.splitting import Splitter
from tests.running import refusal

IDS = {"person": 1, "bicycle": 2, "car": 3, "cat": 17, "dog": 18}


def rescore_data(change, classes=("car", "cat", "dog"), count=60):
    """The data of a perfect detector, each of whose entries is changed."""
    rng = random.Random(0)
    objects = [
        {
            "image_id": number,
            "category_id": IDS[rng.choice(classes)],
            "bbox": [rng.randint(0, 500), rng.randint(0, 300), rng.randint(40, 90), rng.randint(40, 90)],
        }
        for number in range(count)
    ]
    truth = {
        "images": [{"id": number, "file_name": f"photo_{number}.jpg"} for number in range(count)],
        "categories": [{"id": number, "name": name} for name, number in IDS.items()],
        "annotations": objects,
    }
    Path("truth.json").write_text(json.dumps(truth))
    Path("results.json").write_text(json.dumps([entry | {"score": 0.9} | change(entry) for entry in objects]))
    return ResultsDataModule(
        0, Splitter(), draw="stratified", root=str(Path("truth.json").absolute()), detections="results.json", year=None
    ).data


def with_bbox(convert):
    return lambda entry: {"bbox": convert(*entry["bbox"])}


def by_index(entry):
    return {"category_id": list(IDS.values()).index(entry["category_id"])}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_bbox(lambda x, y, w, h: [x, y, x + w, y + h]), "seem to be corners"),
        (with_bbox(lambda x, y, w, h: [x + w / 2, y + h / 2, w, h]), "given by their centres"),
        (with_bbox(lambda x, y, w, h: [y, x, h, w]), "y before x"),
        (with_bbox(lambda *values: [value / 640 for value in values]), "not in fractions"),
        (with_bbox(lambda *values: [value / 3 for value in values]), "resized images"),
        (lambda entry: {"image_id": (entry["image_id"] + 1) % 60}, "another annotation file"),
        (lambda entry: {"image_id": entry["image_id"] + 30}, "30 of 60 detections.*lacks: 60"),
        (by_index, "do not include 4.*index of each class, from 0"),
    ],
)
def test_the_cause_is_named(change, message):
    with pytest.raises(UserError, match=message):
        rescore_data(change)


def test_indices_that_are_all_ids_of_other_classes_are_caught(capsys):
    with pytest.raises(UserError, match=r"detections of (bicycle|car) lie on objects of the class (car|cat).*from 0"):
        rescore_data(by_index, classes=("car", "cat"))
    said = refusal(capsys, "check", "experiment=rescore", "data.root=truth.json", "data.detections=results.json")
    assert "would stop" in said


def test_a_detector_that_often_confuses_two_classes_is_accepted():
    def confused(entry):
        return {"category_id": 35 - entry["category_id"]} if entry["image_id"] % 2 else {}

    assert sum(len(split.scores) for (split,) in rescore_data(confused, ("cat", "dog")).given.values()) == 60


def test_file_names_serve_as_image_ids():
    data = rescore_data(lambda entry: {"image_id": f"photo_{entry['image_id']}"})
    assert data.given["test"][0].boxes.tolist() == data.splits.test.box_table().corners.tolist()


def test_a_few_odd_entries_are_left_out_and_counted(capsys):
    odd = {3: {"bbox": [188.1, 1.0, 31.7, -6.4]}, 4: {"score": None}, 5: {"image_id": "stranger"}}
    data = rescore_data(lambda entry: odd.get(entry["image_id"], {}), count=300)
    assert sum(len(split.scores) for (split,) in data.given.values()) == 297
    said = capsys.readouterr().out
    assert "Left out 2 of 300 entries" in said
    assert "Left out 1 of 298 detections" in said
