"""The commands and code of the README and the docs, and the package as users install it."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from espalier.checkpoints.checkpoint import read_checkpoint
from tests.running import CHECKOUT, HAS_ONNX, follow, metrics, tiny


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.S)


def follow_page(page, root):
    return follow("".join(blocks(page, "sh")), root)


@pytest.fixture
def photos(tiny_data):
    shutil.copytree(tiny_data / "coco/val2017", "photos")


def test_the_readmes_commands(tiny_data, photos):
    Path("tags.csv").write_text("000001.jpg,sea")
    assert follow_page("README.md", tiny_data) >= 7
    assert len(list(Path("runs").glob("export-*/model.onnx"))) == HAS_ONNX
    assert len(list(Path("runs").glob("predict-*/predictions.json"))) == 2


def test_the_guide_leads_from_own_folders_to_predictions(tiny_data, photos):
    shutil.copytree(tiny_data / "coco", "boxes")
    shutil.copytree(tiny_data / "imagenet/ILSVRC/Data/CLS-LOC/train", "labels")
    Path("things.yaml").write_text(blocks("docs/own_classes.md", "yaml")[0])
    assert follow_page("docs/own_classes.md", tiny_data) == 4
    assert "scenery" in read_checkpoint("runs/mine/checkpoints/best.ckpt").spec["tree"]["ids"]
    assert len(json.loads(Path("runs/mine-photos/predictions.json").read_text())) == 11


@pytest.mark.parametrize("example", blocks("docs/shipping.md", "python"), ids=lambda code: code.split()[-1])
def test_the_python_examples(trained, tiny_data, example):
    shutil.copy(trained / "checkpoints/best.ckpt", "best.ckpt")
    shutil.copy(tiny_data / "coco/val2017/000001.jpg", "photo.jpg")
    exec(example, {})
    assert "assert" in example or Path("drawn.jpg").exists()


def test_links_lead_somewhere():
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], (
                page,
                anchor,
            )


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
print(espalier.load("run/checkpoints/best.ckpt").predictor.network.head.anchors.shape[0])"""
    Path("mine.py").write_text(script)
    assert subprocess.check_output(["new/bin/python", "mine.py"], text=True) == "2\n"

    said = subprocess.run(
        ["new/bin/python", "-X", "importtime", "new/bin/espalier", "--help"], capture_output=True, text=True
    )
    assert all(f"\n  {file.stem} " in said.stdout for file in CHECKOUT.glob("configs/experiment/*.yaml"))
    assert not re.search("torch|hydra|numpy", said.stderr)
