import re
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from torch.testing import assert_close

from espalier.io.curves import read_curves
from espalier.loading import sampling
from espalier.settings.composition import compose
from tests.running import last_weights, metrics, refusal, run, run_process, tiny


def test_what_a_run_leaves(trained):
    files = {str(path.relative_to(trained)) for path in trained.rglob("*") if path.is_file()}
    assert files == {
        ".espalier",
        "config.yaml",
        "metrics.json",
        "metrics.csv",
        "report.html",
        "checkpoints/best.ckpt",
        "checkpoints/last.ckpt",
    }
    figures, rows = metrics(trained), read_curves(trained / "metrics.csv")
    assert {
        "test/map50",
        "test/map",
        "test/map50_label_only",
        "test/top5",
        "test/hierarchical_recall",
    } <= figures.keys()
    assert all(0 <= value <= 1 for value in figures.values())
    assert {
        "loss/class",
        "loss/label_class",
        "learning_rate",
        "speed/images_per_second",
        "speed/data_wait_seconds",
    } <= rows[0].keys()
    assert [row["step"] for row in rows if "val/score" in row] == [80, 160]
    assert not re.search(r'(src|href)="(?!data:)', (trained / "report.html").read_text())


def test_config_yaml_repeats_the_run(tiny_data):
    run("train", *tiny(tiny_data, "first"), "trainer.max_steps=13")
    run("train", "--config-path", Path("first").resolve(), "--config-name", "config", "run.dir=second")
    assert_close(last_weights("first"), last_weights("second"), rtol=0, atol=0)
    assert [row["step"] for row in read_curves(Path("second/metrics.csv")) if "val/score" in row] == [10, 13]
    assert sorted(path.name for path in Path().iterdir()) == ["first", "second"]


def test_the_seed_matters_and_nothing_is_written_into_the_data(tiny_data):
    before = sorted(tiny_data.rglob("*"))
    for seed in (0, 1):
        run("train", *tiny(tiny_data, seed), f"seed={seed}", "trainer.max_steps=1")
    assert not last_weights("0")["learner.head.box_weight"].equal(last_weights("1")["learner.head.box_weight"])
    assert sorted(tiny_data.rglob("*")) == before


@pytest.mark.parametrize(
    "words",
    [
        [
            "backbone.passthrough=true",
            "data.fit=letterbox",
            "model.anchors=[[20,30],[50,40]]",
            "trainer.accumulate_grad_batches=2",
        ],
        ["data.root={root}/coco", "model.loss.label_rule=largest"],
        ["data.labels={root}/imagenet/ILSVRC/Data/CLS-LOC/train", "data.max_label_classes=5"],
        ["debug=memorise", "data.memorise=3", "trainer.precision=bf16", "trainer.gradient_clip_val=10"],
    ],
)
def test_other_ways_to_train(tiny_data, words):
    run("train", *tiny(tiny_data, "run"), "trainer.max_steps=3", *(word.format(root=tiny_data) for word in words))
    assert ("test/top1" in metrics("run")) == (words[0].startswith(("backbone", "data.labels")))
    assert ("test/map50_label_only" in metrics("run")) == words[0].startswith("backbone")


def test_init_from_starts_at_a_checkpoints_weights(tiny_data, trained):
    run(
        "train",
        *tiny(tiny_data, "run"),
        f"init_from={trained}/checkpoints/last.ckpt",
        "trainer.max_steps=1",
        "model.optimizer.lr=1e-12",
    )
    assert_close(last_weights("run")["learner.head.class_weight"], last_weights(trained)["detector.head.class_weight"])


def test_a_run_that_died_before_its_test_only_tests(tiny_data, trained):
    shutil.copytree(trained, "run", ignore=shutil.ignore_patterns("metrics.json"))
    run("train", "--config-path", trained, "--config-name", "config", "run.dir=run")
    assert metrics("run") == metrics(trained)


def test_wandb_is_offline_whatever_the_environment_says(tiny_data, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    run_process("train", *(word for word in tiny(tiny_data, "run") if word != "logger=csv"), timeout=120)
    (folder,) = Path("run/wandb").glob("offline-run-*")
    history = next(folder.glob("*.wandb")).read_bytes()
    assert all(key in history for key in (b"loss/coordinates", b"val/map50", b"test/map50"))
    assert list(folder.glob("files/media/images/*.jpg"))


def test_a_slurm_job_keeps_its_training_folder_and_no_other(tiny_data, monkeypatch):
    for name, value in {
        "SLURM_JOB_ID": "7",
        "SLURM_NTASKS": "1",
        "SLURM_PROCID": "0",
        "SLURM_LOCALID": "0",
        "SLURM_NODEID": "0",
    }.items():
        monkeypatch.setenv(name, value)
    run("train", *tiny(tiny_data, "null"), "trainer.max_steps=1")
    for _ in range(2):
        run("eval", "ckpt=runs/yolo9000-7/checkpoints/best.ckpt")
    assert len(list(Path("runs").glob("eval-*/metrics.json"))) == 2


def test_a_finished_run_is_never_overwritten(tiny_data, trained, capsys):
    assert "finished run" in refusal(capsys, "train", *tiny(tiny_data, trained))


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("experiment=yolo900", "Did you mean yolo9000?"),
        ("trainer.max_step=5", "Did you mean trainer.max_steps?"),
        ("+trainer.profile=simple", "Did you mean trainer.profiler?"),
        ("+data.shuffle=true", "data.shuffle"),
        ("data.root=nowhere", "nowhere is not a folder"),
        ("data.root=.", "holds no box set"),
        ("data.labels=nowhere", "nowhere is not a folder"),
        ("data.size=100", "data.size=100: Input should be a multiple of 32"),
        ("data.batch_size=0", "data.batch_size=0"),
        ("model.optimizer.lr=-1", "model.optimizer.lr=-1"),
        ("model.tree=no such (é).tree", "no such (é).tree"),
        ("backbone.weights=nowhere", "nowhere is not a file"),
        ("trainer.accumulate_grad_batches=3", "does not split into 3"),
        ("trainer.precision=8", "The precision is one of"),
        ("trainer.devices=0", "trainer"),
        ("recipe=ful", "recipe is full or sample"),
        ("seed=x", "seed=x"),
        ("seed=${nothing}", "nothing"),
        ("init_from=nowhere", "no checkpoint file"),
    ],
)
def test_mistakes_get_one_short_message(tiny_data, capsys, word, message):
    said = refusal(capsys, "train", *tiny(tiny_data, "run"), word)
    assert message in said
    assert said.count("\n") == 1
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("experiment", "word"),
    [
        ("yolo9000_fast", "data.augmentation.hue=0.4"),
        ("yolo9000_fast", "data.train_sizes=[160]"),
        ("yolo9000_fast", "model.backbone_rate=0.5"),
        ("annotation_fast", "data.cropping.flip=0"),
        ("annotation", "model.kernel.ridge=1"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(tiny_data, capsys, experiment, word):
    assert word.partition("=")[0] in refusal(capsys, "train", *tiny(tiny_data, "run", experiment), word)


def test_the_fast_detector_trains_at_the_size_that_is_typed():
    data = compose(["experiment=yolo9000_fast", "data.root=.", "model.frozen=false", "data.size=544"])["data"]
    assert (data["train_sizes"], data["size"], data["augmentation"]["hue"]) == (None, 544, 0.015)


def test_a_diverging_run_stops_and_names_its_terms(tiny_data, capsys):
    assert re.search(
        "not finite.*class nan", refusal(capsys, "train", *tiny(tiny_data, "run"), "model.optimizer.lr=1e30")
    )


def test_a_cluster_job_must_ask_for_the_sample(capsys, monkeypatch):
    assert "recipe=sample" in refusal(capsys, "train", "trainer.devices=2")
    assert "needs data" in refusal(capsys, "train", "recipe=full")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert "recipe=sample" in refusal(capsys, "train")


@pytest.mark.parametrize(
    ("words", "recipe", "root", "width"),
    [
        ([], "full", "/sets", 1),
        (["recipe=sample"], "sample", None, 0.1875),
        (["recipe=sample", "backbone.width=0.5"], "sample", None, 0.5),
    ],
)
def test_recipes(monkeypatch, words, recipe, root, width):
    configs = []
    monkeypatch.setenv("ESPALIER_DATA", "/sets")
    monkeypatch.setattr("espalier.training.lifecycle.train", lambda config, typed: configs.append(config))
    run("train", *words)
    (config,) = configs
    assert (config["recipe"], config["data"]["root"], config["backbone"]["width"]) == (recipe, root, width)
    assert config["backbone"]["weights"] == ("pretrained" if recipe == "full" else "none")
    assert "sample:" not in yaml.safe_dump(config)


def test_a_compiled_backbone_is_traced_once_for_all_sizes(tiny_data, monkeypatch):
    graphs, compile_ = [], torch.compile

    def counting(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda function, **options: compile_(function, backend=counting, **options))
    monkeypatch.setattr(sampling, "STEPS_A_SIZE", 1)
    for name, value in (("plain", "false"), ("compiled", "true")):
        run("train", *tiny(tiny_data, name), "data.train_sizes=[64,96,128]", f"trainer.compile={value}")
    assert len(graphs) == 1
    assert_close(last_weights("compiled"), last_weights("plain"), atol=1e-4, rtol=1e-4)
