"""`espalier compare`, and the comparison at the end of a sweep."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.running import FIXTURES, refusal, run, tiny


def made_up_run(name, score, map50, deviations, images="same", **settings):
    folder = Path("runs", name)
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump({"seed": 0, "model": settings, "run": {"dir": name}}))
    (folder / "metrics.json").write_text(json.dumps({"test/map50": map50}))
    (folder / "metrics.csv").write_text(f"step,val/score\n1,{score}\n2,0.1\n")
    draws = {"metric": "map50", "images": images, "deviations": deviations.tolist()}
    (folder / "bootstrap.json").write_text(json.dumps(draws))


def table(folder):
    with Path(folder, "comparison.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_runs_rank_by_validation_and_their_test_metrics_pair_up(capsys):
    shared, own = np.random.default_rng(0).normal(0, [[0.1], [0.01]], (2, 500))
    made_up_run("a", 0.7, 0.605, shared + own, lr=0.1, tree="=1+1")
    made_up_run("b", 0.8, 0.6, shared, lr=0.2, tree="none")
    made_up_run("c", 0.6, 0.55, shared + own, lr=0.3, tree="none")
    made_up_run("d", 0.5, 0.9, shared, images="other", lr=0.4, tree="none")
    run("compare", "runs", "run.dir=out")

    rows = table("out")
    assert [(row["run"], row["model.lr"]) for row in rows] == [("b", "0.2"), ("a", "0.1"), ("c", "0.3"), ("d", "0.4")]
    assert not {"seed", "run.dir"} & rows[0].keys()
    assert rows[1]["model.tree"] == "'=1+1"
    interval = [float(rows[2][key]) for key in ("difference_low", "difference", "difference_high")]
    assert interval == pytest.approx([-0.07, -0.05, -0.03], abs=0.003)
    assert rows[3]["difference"] == ""
    printed = capsys.readouterr().out
    assert "The run b has the highest val/score, 0.800" in printed
    assert "cannot tell it apart from a." in printed
    assert "There is no interval for d." in printed


def test_a_sweep_ends_with_its_comparison_also_when_it_is_repeated(tiny_data, capsys):
    words = [*tiny(tiny_data, "sweep"), "trainer.max_steps=2", "model.optimizer.lr=0.001,0.002"]
    for _ in range(2):
        run("train", "--multirun", *words)
        assert {row["run"]: row["model.optimizer.lr"] for row in table("sweep")} == {"0": "0.001", "1": "0.002"}
        assert "Runs, by val/score" in capsys.readouterr().out
    assert "Validation score" in Path("sweep/report.html").read_text()
    assert not list(Path("runs").glob(".sweep*"))


def test_runs_of_earlier_releases_and_other_methods_compare(trained):
    for name in ("yolo9000", "annotation"):
        shutil.copytree(FIXTURES / "format2" / name, name)
    run("compare", "yolo9000", "annotation", trained, "run.dir=out")
    assert len(table("out")) == 3


def test_mistakes_are_named(trained, capsys):
    assert "at least two" in refusal(capsys, "compare", trained)
    assert "not a folder" in refusal(capsys, "compare", trained, "nowhere")
    shutil.copytree(trained, "copy")
    assert "Did you mean val/map50" in refusal(capsys, "compare", trained, "copy", "metric=val/mapp50")
    Path("copy/config.yaml").write_text("- 1")
    assert "damaged" in refusal(capsys, "compare", trained, "copy")
