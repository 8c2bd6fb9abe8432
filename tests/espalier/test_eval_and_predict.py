import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from PIL import Image

from espalier.errors import UserError
from espalier.io.tensor_files import write_tensors
from tests.running import command, metrics, refusal, run


@pytest.fixture
def ckpt(trained):
    """The checkpoint alone, away from its run."""
    return "ckpt=" + shutil.copy(trained / "checkpoints/best.ckpt", "model.ckpt")


@pytest.fixture
def photos(tiny_data):
    Path("photos/más").mkdir(parents=True)
    with Image.open(tiny_data / "coco/val2017/000001.jpg") as image:
        for name in ("a.jpg", "a.png", "más/a.jpg"):
            image.save(f"photos/{name}")
    return "source=photos"


def predictions():
    return json.loads(Path("out/predictions.json").read_text())


def tampered(change):
    content = torch.load("model.ckpt", weights_only=True)
    change(content)
    torch.save(content, "model.ckpt")


def test_eval_reproduces_the_runs_metrics(trained, ckpt):
    run("eval", ckpt, "run.dir=out", "trainer.accelerator=cpu", "trainer.precision=32")
    assert metrics("out") == metrics(trained)
    assert metrics("out")["test/map50"] > 0


def test_eval_on_other_data_and_with_no_detections(ckpt, tiny_data):
    shutil.copytree(tiny_data / "coco", "moved")
    run("eval", ckpt, "run.dir=out", "data.root=moved", "model.evaluation.threshold=1")
    assert metrics("out")["test/map50"] == 0
    assert "test/top1" not in metrics("out")


def test_eval_leaves_a_training_run_alone(trained, ckpt, capsys):
    assert "exists already" in refusal(capsys, "eval", ckpt, f"run.dir={trained}")


def test_predict_writes_paths_and_images(ckpt, photos):
    run("predict", ckpt, photos, "run.dir=out", "threshold=0.02")
    assert [entry["image"] for entry in predictions()] == ["photos/a.jpg", "photos/a.png", "photos/más/a.jpg"]
    drawn = sorted(str(path.relative_to("out/pictures")) for path in Path("out/pictures").rglob("*.jpg"))
    assert drawn == ["a.jpg", "a.png.jpg", "más/a.jpg"]
    entry = predictions()[0]
    assert (entry["width"], entry["height"]) == (192, 144)
    assert entry["objects"]
    for found in entry["objects"]:
        chances, (x1, y1, x2, y2) = [step["probability"] for step in found["path"]], found["box"]
        assert found["path"][0]["label"] in ("living thing", "artifact")
        assert found["path"][-1]["label"] == found["label"]
        assert chances == sorted(chances, reverse=True)
        assert 0 <= x1 < x2 <= 192
        assert 0 <= y1 < y2 <= 144


def test_predict_options_reach_the_detector(ckpt, photos):
    run(
        "predict",
        ckpt,
        "source=photos/más/*.jpg",
        "run.dir=out",
        "threshold=0.02",
        "depth=2",
        "size=128",
        "pictures=false",
    )
    assert {len(found["path"]) for found in predictions()[0]["objects"]} == {2}
    assert not Path("out/pictures").exists()
    shutil.rmtree("out")
    run("predict", ckpt, photos, "run.dir=out", "threshold=0.001", "classes=[living thing]")
    assert {found["label"] for found in predictions()[0]["objects"]} == {"living thing"}


def test_a_broken_image_costs_only_its_own_prediction(ckpt, photos, capsys):
    Path("photos/a.png").write_text("not an image")
    assert "1 of 3 images" in refusal(capsys, "predict", ckpt, photos, "run.dir=out")
    assert [("objects" in entry, "error" in entry) for entry in predictions()] == [
        (True, False),
        (False, True),
        (True, False),
    ]


def test_drawings_never_replace_the_photos(ckpt, photos, capsys):
    Path("photos").rename("pictures")
    assert "another run.dir" in refusal(capsys, "predict", ckpt, "source=pictures", "run.dir=.")


def test_predict_does_not_import_lightning(ckpt, photos, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imports = subprocess.run(command("predict", ckpt, photos), capture_output=True, text=True, check=True).stderr
    assert "yolo9000.postprocess" in imports
    assert "pytorch_lightning" not in imports


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("source=nowhere", "matches no image"),
        ("treshold=0.1", "Did you mean threshold?"),
        ("size=100", "size=100: Input should be a multiple of 32"),
        ("classes=dog,cat", "Write a list as [a,b]"),
        ("classes=[terier]", "Did you mean terrier?"),
        ("photos", "key=value"),
        ("ckpt=photos/a.jpg", "is not a checkpoint"),
        ("ckpt=photos", "no checkpoint file"),
    ],
)
def test_mistakes_get_one_short_message(ckpt, photos, capsys, word, message):
    assert message in refusal(capsys, "predict", ckpt, photos, word)


def test_a_checkpoint_names_no_import_path(ckpt):
    config = torch.load("model.ckpt", weights_only=True)["espalier"]["config"]
    targets = [config[group]["_target_"] for group in ("data", "model", "backbone")]
    assert targets == ["data/coco_imagenet", "model/yolo9000", "backbone/darknet19"]


@pytest.mark.parametrize(
    ("name", "group"), [("eval", "data"), ("eval", "model"), ("eval", "backbone"), ("predict", "backbone")]
)
def test_a_checkpoint_can_build_only_our_classes(ckpt, photos, capsys, name, group):
    tampered(lambda content: content["espalier"]["config"].update({group: {"_target_": "os.mkdir", "path": "made"}}))
    words = [ckpt, photos] if name == "predict" else [ckpt]
    assert "not part of Espalier" in refusal(capsys, name, *words)
    assert not Path("made").exists()


def test_a_checkpoint_cannot_read_the_environment(ckpt, capsys):
    tampered(lambda content: content["espalier"]["config"]["data"].update(root="${oc.env:HOME}"))
    assert "${oc.env:HOME} is not a folder" in refusal(capsys, "eval", ckpt)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.update(extra=Path("object")), "not safe to open"),
        (lambda content: content.pop("espalier"), "not written by Espalier"),
        (lambda content: content["espalier"].update(format=99), "Upgrade"),
    ],
)
def test_checkpoints_that_are_refused(ckpt, capsys, change, message):
    tampered(change)
    assert message in refusal(capsys, "eval", ckpt)


def test_a_failed_save_leaves_the_last_good_checkpoint(monkeypatch):
    def fill_the_disk(content, file):
        file.write(b"half")
        raise OSError("No space left on device")

    write_tensors(Path("last.ckpt"), {"step": 1})
    monkeypatch.setattr(torch, "save", fill_the_disk)
    with pytest.raises(UserError, match="No space"):
        write_tensors(Path("last.ckpt"), {"step": 2})
    assert torch.load("last.ckpt") == {"step": 1}
    assert list(Path().iterdir()) == [Path("last.ckpt")]
