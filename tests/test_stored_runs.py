"""What a release stored opens whole in every later one. Each folder was written by the release that had its format."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from torch.testing import assert_close

import espalier
from espalier.io.curves import read_curves
from tests.fixtures import store
from tests.running import FIXTURES, last_weights, metrics, refusal, run

FORMAT_2 = FIXTURES / "format2"


def moved_data(stored, root):
    """The words that point a stored run at the data where it lies now."""
    config = yaml.safe_load((stored / "config.yaml").read_text())
    paths = {f"{group}.{key}": value for group in ("data", "model") for key, value in config[group].items()}
    return [f"{key}={path.replace('/datasets', str(root))}" for key, path in paths.items() if "/datasets" in str(path)]


def resume(stored, root):
    shutil.copytree(stored, "run")
    run("train", "--config-path", stored, "--config-name", "config", *moved_data(stored, root), "run.dir=run")


def roughly(value):
    """Processors differ in the last digits, and so in the rounding of a box."""
    if isinstance(value, dict):
        return {key: pytest.approx(one, abs=0.11) if key == "box" else roughly(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(roughly, value))
    return pytest.approx(value, abs=1e-3) if isinstance(value, float) else value


def first_losses(folder):
    """Later steps magnify the differences between processors."""
    return [row["loss/total"] for row in read_curves(Path(folder, "metrics.csv")) if "loss/total" in row][:3]


@pytest.mark.parametrize("method", ["yolo9000", "rcnn_context"])
def test_format_1_predicts_scores_and_resumes(tiny_data, method):
    stored = FIXTURES / "format1" / method
    expected = json.loads((stored / "predictions.json").read_text())[0]["objects"]
    model = espalier.load(stored / "checkpoints/best.ckpt", threshold=0.05, accelerator="cpu", precision=32)
    found = model(tiny_data / "coco/val2017/000001.jpg")["objects"]
    assert [one["score"] for one in found[:5]] == pytest.approx([one["score"] for one in expected], abs=1e-3)

    run("eval", f"ckpt={stored}/checkpoints/best.ckpt", f"data.root={tiny_data}", "run.dir=scored")
    assert "test/map50" in metrics("scored")
    resume(stored, tiny_data)
    assert "test/map50" in metrics("run")


@pytest.mark.parametrize("experiment", store.RUNS)
def test_format_2_predicts_and_scores_as_it_did(tiny_data, experiment):
    stored = FORMAT_2 / experiment
    checkpoint = stored / "checkpoints/best.ckpt"
    expected = json.loads((stored / "prediction.json").read_text())
    assert store.predict(tiny_data, experiment, checkpoint, "out") == roughly(expected)

    run("eval", f"ckpt={checkpoint}", *moved_data(stored, tiny_data), "trainer.accelerator=cpu", "run.dir=scored")
    assert {key: metrics("scored")[key] for key in metrics(stored)} == roughly(metrics(stored))


@pytest.mark.parametrize("name", store.STOPS)
def test_a_stopped_run_of_format_2_ends_like_the_unbroken_one(tiny_data, capsys, name):
    """With the very command that started it, although some of its defaults have changed since."""
    experiment = name.partition("-")[0]
    unbroken = FORMAT_2 / experiment
    shutil.copytree(FORMAT_2 / name, "run")
    store.train(tiny_data, experiment, "run")
    assert "Resuming" in capsys.readouterr().out
    assert_close(last_weights("run"), last_weights(unbroken), rtol=0.02, atol=0.02)
    expected = metrics(unbroken)
    if name == "annotation-in-training":  # seven images choose completion's settings, which a last digit can tip
        expected = {key: value for key, value in expected.items() if key.endswith("_network")}
    assert expected
    assert {key: metrics("run")[key] for key in expected} == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("experiment", ["yolo9000", "yolo9000_fast", "darknet19", "rcnn_context", "annotation"])
def test_a_config_of_format_2_repeats_its_losses(tiny_data, experiment):
    stored = FORMAT_2 / experiment
    run("train", "--config-path", stored, "--config-name", "config", *moved_data(stored, tiny_data), "run.dir=run")
    assert first_losses("run") == pytest.approx(first_losses(stored), rel=1e-3)


def test_a_typed_setting_does_not_give_way_to_the_stored_one(tiny_data, capsys):
    shutil.copytree(FORMAT_2 / "yolo9000-in-training", "run")
    words = f"data.root={tiny_data} run.dir=run {store.COMMON} {store.RUNS['yolo9000']}".format(root=tiny_data)
    assert "start_objectness was None and is now 0.1" in refusal(
        capsys, "train", *words.split(), "model.start_objectness=0.1"
    )
