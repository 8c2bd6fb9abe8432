"""A new format, backbone and method, each in a few lines."""

from pathlib import Path

import pytest
import torch

from espalier.backbones.base import Backbone
from espalier.data import box_sets
from espalier.method import Method
from espalier.records import Box, Record, Records
from espalier.report.sections import Evaluation
from espalier.settings.components import shipped_config
from espalier.stages import shared_map
from tests.running import metrics, run, tiny


def read_names_as_boxes(place, year):
    files = sorted(path.name for path in place.glob("*.jpg"))
    return box_sets.BoxSet(
        Records.pack(place, (Record(file, (Box("dog", 9, 9, 90, 90),)) for file in files)), None, None
    )


class Patches(Backbone):
    channels, stride = 8, 16

    def __init__(self, weights):
        super().__init__(weights)
        self.convolution = torch.nn.Conv2d(3, self.channels, self.stride, self.stride)

    def forward(self, images):
        return self.convolution(images)


class CommonestTag(Method):
    takes_steps = False

    def survey(self, datamodule):
        return {}

    def assemble(self, datamodule):
        self.splits = datamodule.data.splits

    def stages(self):
        tags = [tag for record in self.splits.train for tag in record.labels]
        return {"tag": lambda: max(shared_map(lambda tag: (tags.count(tag), tag), tags, "Counting"))[1]}

    def infer(self, rows):
        return {row: self.results["tag"] in self.splits.test[row].labels for row in rows}

    def evaluate(self, split, predictions):
        return Evaluation({"test/hits": sum(predictions.values()) / len(predictions)}, ["test/hits"], [])


@pytest.fixture(autouse=True)
def own_configs():
    for name, text in {"backbone/patches": "Patches\nweights: none", "model/commonest": "CommonestTag"}.items():
        Path("mine", name).parent.mkdir(parents=True)
        Path(f"mine/{name}.yaml").write_text(f"_target_: {__name__}.{text}")


def test_a_new_format_and_a_new_backbone(tiny_data, monkeypatch):
    formats = shipped_config("box_formats") | {"names": f"{__name__}.read_names_as_boxes"}
    monkeypatch.setattr(box_sets, "box_formats", lambda: formats)
    words = [word for word in tiny(tiny_data, "run") if not word.startswith("backbone")]
    run("train", "--config-dir", "mine", *words, "backbone=patches", f"data.boxes={tiny_data}/coco/train2017")
    assert "test/map50" in metrics("run")


def test_a_new_method(tiny_data):
    words = ["experiment=annotation_fast", "model=commonest", "~model.head", "~model.completion", "logger=csv"]
    words.append("~model.text_model")
    run("train", "--config-dir", "mine", *words, f"data.root={tiny_data}", "run.dir=run")
    run("eval", "ckpt=run/checkpoints/best.ckpt", f"model._target_={__name__}.CommonestTag", "run.dir=again")
    assert 0.1 < metrics("run")["test/hits"] == metrics("again")["test/hits"]
