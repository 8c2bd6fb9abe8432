"""`espalier.train`, `espalier.evaluate`, and what a loaded model takes."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import espalier
from espalier.errors import UserError
from espalier.settings import overrides
from espalier.settings.composition import compose
from espalier.stages import StageState, running_stage, shared_map
from tests.running import CHECKOUT, metrics, refusal, run, tiny

TEXTS = st.text(st.characters(min_codepoint=32, exclude_categories=["Cs", "Cc"]), max_size=12)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS
ODD_TEXTS = st.sampled_from(["null", "True", "007", "1e3", "inf", "a,b", "it's", "C:\\photos\\", "[x]", ""])


@given(SCALARS | ODD_TEXTS | st.lists(SCALARS | ODD_TEXTS, max_size=3))
def test_a_python_value_is_read_back_from_its_word(value):
    assert overrides.parse(overrides.as_words({"group": {"key": value}})) == {"group.key": value}


def test_python_trains_and_scores_as_the_commands_do(tiny_data):
    words = [word for word in tiny(tiny_data, "unused") if not word.startswith(("run.dir", "data.root"))]
    run("train", *words, f"data.root={tiny_data}", "seed=3", "run.dir=command")
    trained = espalier.train(*words, seed=3, data={"root": tiny_data}, run={"dir": "my run (1)"})
    assert trained.folder == Path("my run (1)").absolute()
    assert trained.report.is_file()
    assert trained.metrics == metrics("command")
    assert espalier.evaluate(trained).metrics == pytest.approx(trained.metrics)
    assert "val/map50" in espalier.evaluate(trained, split="val").metrics
    assert espalier.load(trained).labels == espalier.load("command/checkpoints/best.ckpt").labels


def test_an_option_of_a_call_holds_for_that_call_alone(trained, tiny_data):
    image = tiny_data / "coco/val2017/000001.jpg"
    model = espalier.load(trained, threshold=0.9)
    before = model(image)
    changed = model(image, threshold=0.001, size=128)
    assert changed == espalier.load(trained, threshold=0.001, size=128)(image)
    assert changed != before == model(image)
    with pytest.raises(UserError, match="threshold=2"):
        model(image, threshold=2)
    with pytest.raises(UserError, match="chosen once"):
        model(image, precision=32)


def test_a_folder_and_a_pattern_give_each_image_its_prediction(trained, tiny_data):
    folder = tiny_data / "coco/val2017"
    paths = sorted(folder.iterdir())
    model = espalier.load(trained, threshold=0.01, precision=32, batch_size=1)
    predictions = model(folder)
    assert predictions == model(f"{folder}/*.jpg")
    assert [prediction.pop("image") for prediction in predictions] == list(map(str, paths))
    assert predictions == model(paths)


def test_an_unknown_setting_lists_those_of_its_group(trained, tiny_data, capsys):
    message = refusal(capsys, "train", "experiment=annotation", "model.kernel.nothing=1")
    assert "under model.kernel are views, dimensions, sharpness, ridge" in message
    assert "tree_threshold, nms_iou" in refusal(capsys, "predict", f"ckpt={trained}", "nothing=1")
    with pytest.raises(UserError, match=r"Did you mean threshold\? The settings are size, threshold"):
        espalier.load(trained)(tiny_data / "coco/val2017/000001.jpg", treshold=0.5)
    with pytest.raises(UserError, match="under trainer are accelerator, devices"):
        espalier.train(trainer={"steps": 5})


def test_a_file_that_hides_one_of_our_packages_is_named(trained):
    Path("yolo9000.py").write_text("")
    script = f"import sys; sys.path.append({str(CHECKOUT)!r}); import espalier; espalier.load({str(trained)!r})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "yolo9000.py hides Espalier's package yolo9000" in done.stderr


def test_the_help_of_train_explains_the_chosen_experiments_settings(capsys):
    run("train", "experiment=annotation", "--help")
    printed = capsys.readouterr().out
    assert (CHECKOUT / "configs/model/annotation.yaml").read_text() in printed
    assert "model/yolo9000.yaml" not in printed


def test_keyword_arguments_reach_the_config_as_typed_words_do():
    Path("my nets").mkdir()
    Path("my nets/start.weights").touch()
    settings = {
        "backbone": Path("my nets/start.weights"),
        "model": {"senses": {"polar bear": "ice_bear.n.01"}, "optimizer": {"lr": 0.5}},
    }
    config = compose(overrides.as_words(settings))
    assert config["backbone"]["weights"] == str(Path("my nets/start.weights").absolute())
    assert config["model"]["senses"] == {"polar bear": "ice_bear.n.01"}
    assert config["model"]["optimizer"]["lr"] == 0.5  # the sample's own rate gives way
    assert config["model"]["optimizer"]["name"] == "adamw"


def test_two_devices_train_from_python_and_the_caller_goes_on_alone(tiny_data):
    words = [word for word in tiny(tiny_data, "unused") if not word.startswith("run.dir")]
    trained = espalier.train(*words, "trainer.max_steps=2", trainer={"devices": 2})
    assert trained.folder.parent.name == "runs"
    assert espalier.evaluate(trained).metrics == pytest.approx(trained.metrics)


def test_a_checkpoint_cannot_choose_where_outputs_go(trained, tiny_data):
    content = torch.load(trained / "checkpoints/best.ckpt")
    content["espalier"]["config"]["experiment"] = "x/../../elsewhere"
    torch.save(content, "strange.ckpt")
    run("predict", "ckpt=strange.ckpt", f"source={tiny_data}/coco/val2017/000001.jpg")
    assert len(list(Path("runs").glob("*/predictions.json"))) == 1


def test_two_maps_of_a_stage_may_have_the_same_title():
    with running_stage(StageState({})):
        assert shared_map(abs, [-1, -2], "Work") == [1, 2]
        assert shared_map(abs, [-3, -4], "Work") == [3, 4]


def test_a_run_that_would_save_nothing_is_refused(tiny_data, capsys):
    assert "keep no weights" in refusal(capsys, "train", *tiny(tiny_data, "run"), "callbacks.saving=null")
