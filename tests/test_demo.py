"""The first things that a new user runs: the demo in full, the other samples a little shortened."""

from pathlib import Path

from espalier.data.sample.files import write_sample
from tests.running import metrics, run, run_process


def test_the_demo_learns_classes_with_and_without_boxes():
    said = run_process("train", "experiment=yolo9000", timeout=3000)
    (folder,) = Path("runs").iterdir()
    assert "sample run" in said.splitlines()[0]
    assert metrics(folder)["sample"] == 1
    assert metrics(folder)["test/map50"] >= 0.70
    assert metrics(folder)["test/map50_label_only"] >= 0.40


def test_the_sample_is_the_same_every_time():
    for name in "ab":
        write_sample(Path(name), {"train": 3}, {"train": 1, "val": 1}, {"val": 2}, {"test": 2})
    first, second = ([path.read_bytes() for path in sorted(Path(name).rglob("*.*"))] for name in "ab")
    assert len(first) > 30
    assert first == second


def test_on_the_sample_context_beats_the_best_nms():
    run("train", "experiment=rcnn_context", "run.dir=run", "logger=csv", "model.rescoring.boosted.trees=[5]")
    assert metrics("run")["test/map50"] >= 0.70
    assert metrics("run")["test/map50_structured"] > metrics("run")["test/map50_nms"]


def test_on_the_sample_hidden_tags_come_back():
    run(
        "train",
        "experiment=annotation",
        "run.dir=run",
        "logger=csv",
        "trainer.max_epochs=6",
        "model.completion.first_tags=[2]",
    )
    assert metrics("run")["test/completion_recall"] >= 0.70
