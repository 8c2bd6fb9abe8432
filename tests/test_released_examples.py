"""Programs that follow a released manual keep working. The examples are frozen: do not edit them to suit the code."""

import runpy
import shutil
from pathlib import Path

import pytest

from tests.running import FIXTURES, follow, metrics

MANUAL = FIXTURES / "manual-0.2"


def test_the_commands_of_release_0_2(tiny_data):
    shutil.copytree(tiny_data / "coco/val2017", "photos")
    shutil.copytree(tiny_data / "coco", "boxes")
    shutil.copytree(tiny_data / "imagenet/ILSVRC/Data/CLS-LOC/train", "labels")
    Path("configs/experiment").mkdir(parents=True)
    shutil.copy(MANUAL / "mine.yaml", "configs/experiment")
    shutil.copy(MANUAL / "things.yaml", ".")
    Path("tags.csv").write_text("000001.jpg,sea")

    assert follow((MANUAL / "commands.sh").read_text(), tiny_data) == 29
    assert all("test/map50" in metrics(f"runs/{name}") for name in ("boxes", "mine", "paper", "regions", "rescore"))
    assert len(list(Path("runs").glob("predict-*/predictions.json"))) == 10
    assert len(list(Path("runs/mine-photos/pictures").iterdir())) == 11


@pytest.mark.parametrize("name", ["load", "tree_softmax", "rescorer", "lattice"])
def test_the_python_examples_of_release_0_2(tiny_data, name):
    shutil.copy(FIXTURES / "format2/yolo9000/checkpoints/best.ckpt", "best.ckpt")
    shutil.copy(tiny_data / "coco/val2017/000001.jpg", "photo.jpg")
    runpy.run_path(str(MANUAL / f"{name}.py"))  # all but the first end in an assertion of their own
    assert Path("drawn.jpg").exists() == (name == "load")
