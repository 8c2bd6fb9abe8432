"""A command replaces only what it wrote, writes whole files, and never reads its own outputs as data."""

import json
import resource
import shutil
import signal
from pathlib import Path

import pytest
import torch
from PIL import Image

from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.io.outputs import claiming
from espalier.training.loggers import CsvLogger
from tests.running import FIXTURES, metrics, refusal, run, tiny

DETECTOR = f"ckpt={FIXTURES}/format2/yolo9000/checkpoints/best.ckpt"
TAGGER = f"ckpt={FIXTURES}/format2/annotation_fast/checkpoints/best.ckpt"
RESCORER = f"ckpt={FIXTURES}/format2/rescore/checkpoints/best.ckpt"
PHOTO = "source={root}/coco/val2017/000001.jpg"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".espalier"}


@pytest.mark.parametrize(
    ("words", "file"),
    [
        (["predict", DETECTOR, PHOTO], "pictures/000001.jpg"),
        (["predict", DETECTOR, PHOTO], "predictions.json"),
        (["predict", DETECTOR, PHOTO, "format=coco"], "results.json"),
        (["predict", DETECTOR, PHOTO, "format=voc"], "results/comp4_det_test_dog.txt"),
        (["predict", TAGGER, PHOTO], "predictions.csv"),
        (["predict", RESCORER, "source={root}/results"], "results/notes.txt"),
        *((["eval", TAGGER, "data.root={root}"], file) for file in ("config.yaml", "metrics.json", "report.html")),
        (["export", DETECTOR], "model.json"),
        (["export", DETECTOR, "format=darknet"], "model.names"),
        (["check", "data.root={root}/corel5k"], "report.html"),
        (["check", "data.root={root}/corel5k"], "problems.csv"),
        *((["train"], file) for file in ("config.yaml", "metrics.csv", "report.html", "checkpoints/best.ckpt")),
    ],
)
def test_no_command_replaces_a_users_file(tiny_data, capsys, words, file):
    Path("mine", file).parent.mkdir(parents=True)
    Path("mine", file).write_text("kept\nrecipe: soup\n")
    before = contents("mine")
    words = ["train", *tiny(tiny_data, "mine")] if words == ["train"] else [*words, "run.dir=mine"]
    assert file.partition("/")[0] in refusal(capsys, *(word.format(root=tiny_data) for word in words))
    assert contents("mine") == before


def test_earlier_predictions_are_kept_and_may_be_given_back_as_tags(tiny_data, capsys):
    words = ["predict", TAGGER, PHOTO.format(root=tiny_data)]
    run(*words, "run.dir=first")
    before = contents("first")
    assert "exists already" in refusal(capsys, *words, "tags=first/predictions.csv", "run.dir=first")
    run(*words, "tags=first/predictions.csv", "run.dir=second")
    assert contents("first") == before


def test_files_of_other_names_do_not_disturb_a_command(tiny_data):
    Path("mine").mkdir()
    Path("mine/metrics.csv").write_text("model,acc\nvgg,0.5\n")
    run("eval", TAGGER, f"data.root={tiny_data}", "run.dir=mine")
    assert "test/f1" in metrics("mine")
    assert Path("mine/metrics.csv").read_text() == "model,acc\nvgg,0.5\n"


def test_a_run_that_was_trimmed_to_its_model_is_kept(tiny_data, trained, capsys):
    shutil.copytree(trained, "kept", ignore=shutil.ignore_patterns("last.ckpt", "metrics.json"))
    before = contents("kept")
    assert "best.ckpt would be replaced" in refusal(capsys, "train", *tiny(tiny_data, "kept"))
    assert contents("kept") == before


def test_a_kill_between_the_first_two_checkpoints_starts_again(tiny_data, monkeypatch):
    save = torch.save

    def dying_at_the_second(content, file):
        if Path("run/checkpoints/best.ckpt").exists():
            raise SystemExit(137)
        save(content, file)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", dying_at_the_second)
        with pytest.raises(SystemExit):
            run("train", *tiny(tiny_data, "run"))
    run("train", *tiny(tiny_data, "run"))
    assert "test/map50" in metrics("run")


def test_a_folder_has_one_owner_at_a_time(tiny_data, capsys):
    with claiming(Path("shared"), "train", ["config.yaml"]):
        assert "Another command is writing" in refusal(capsys, "train", *tiny(tiny_data, "shared"))
        assert "Another command is writing" in refusal(capsys, "eval", TAGGER, "run.dir=shared")
    assert not list(Path("shared").iterdir())


def test_our_outputs_in_a_data_folder_are_not_data(tiny_data, monkeypatch, capsys):
    shutil.copytree(tiny_data / "imagenet/ILSVRC/Data/CLS-LOC/train", "set")
    monkeypatch.chdir("set")
    for folder in ("null", ".", "runs/last"):
        run("predict", DETECTOR, "source=.", f"run.dir={folder}")
    assert len(json.loads(Path("runs/last/predictions.json").read_text())) == 39
    capsys.readouterr()
    run("check", "data.labels=.", "experiment=darknet19", "model.tree=none")
    assert "Classes: 13 " in capsys.readouterr().out


def test_a_full_disk_leaves_no_half_drawing(tiny_data, capsys):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        said = refusal(capsys, "predict", DETECTOR, PHOTO.format(root=tiny_data), "run.dir=out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "Cannot write out/pictures" in said
    assert not list(Path("out").rglob("*.jpg*"))


def test_curves_that_cannot_be_written_give_a_message():
    logger = CsvLogger(Path("metrics.csv"), 0)
    logger.log_metrics({"loss": 1}, 1)
    Path("metrics.csv").unlink()
    Path("metrics.csv").symlink_to("/dev/full")
    with pytest.raises(UserError, match=r"metrics\.csv: No space"):
        logger.log_metrics({"loss": 1}, 2)


def test_cache_files_that_were_cut_short_are_made_again(tiny_data, trained):
    words = ["eval", f"ckpt={trained}/checkpoints/best.ckpt", "cache.dir=cache"]
    run(*words, "run.dir=first")
    files = [file for file in Cache("cache").root.glob("*/*") if file.is_file()]
    assert {file.suffix for file in files} == {".npy", ".npz", ".json"}
    for number, file in enumerate(files):
        file.write_bytes(file.read_bytes()[: number % 2])
    run(*words, "run.dir=second")
    assert metrics("second") == metrics("first") == metrics(trained)


def test_a_very_thin_image_does_not_end_a_check(capsys):
    for number, size in enumerate([(3000, 2), (2, 3000), *[(64, 64)] * 10]):
        Image.effect_noise(size, 50 + number).save(f"{number}.png")
        Path(f"{number}.txt").write_text("0 0.5 0.5 1 1")
    Path("classes.txt").write_text("wire")
    run("check", "data.root=.", "run.dir=checked")
    assert Path("checked/report.html").exists()
