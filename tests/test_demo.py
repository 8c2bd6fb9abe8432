"""The first thing that a new user runs: the demo, in full."""

from pathlib import Path

from espalier.data.sample.files import write_sample
from tests.running import metrics, run_process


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
