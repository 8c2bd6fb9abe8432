"""Running the commands as a user would."""

import importlib.util
import json
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from espalier.cli import main
from espalier.data.sample.files import write_sample

CHECKOUT = Path(__file__).parents[1]
FIXTURES = CHECKOUT / "tests/fixtures"
HAS_ONNX = bool(importlib.util.find_spec("onnxruntime"))
FEW_TRIALS = (
    "model.rescoring.boosted.trees=[20] model.rescoring.boosted.depth=[3] model.rescoring.folds=2 "
    "model.rescoring.structured.c=[2]"
)
TINY_BACKBONE = ["backbone.name=test_resnet", "backbone.weights=none"]
TINY = {
    "yolo9000": "model.tree={root}/sample.tree backbone.weights=none backbone.width=0.06 data.train_sizes=[64,96] "
    "data.size=96 data.labels_per_box=1",
    "yolo9000_fast": "recipe=sample model.tree={root}/sample.tree model.frozen=true data.size=128 "
    "model.neck.width=16 data.batch_size=8",
    "darknet19": "recipe=sample model.tree={root}/sample.tree backbone.width=0.06 data.size=64 data.batch_size=8",
    "rcnn_context": f"recipe=sample trainer.max_steps=6 trainer.validations=1 {FEW_TRIALS}",
    "rcnn_context_fast": f"recipe=sample trainer.max_steps=6 trainer.validations=1 {FEW_TRIALS}",
    "annotation": "recipe=sample backbone.width=0.06 data.size=32 data.batch_size=12 model.regions.search.side=48",
    "annotation_fast": "recipe=sample model.kernel.views=[96,64]",
}


def write_tiny_data(root):
    voc, tagged = {"train": 14, "val": 12, "test": 7}, {"train": 70, "test": 37}
    write_sample(root, {"train": 40, "val": 11}, {"train": 3, "val": 2}, voc, tagged)


def tiny(root, folder, experiment="yolo9000"):
    """The words of a run that takes a second or two."""
    words = [f"experiment={experiment}", f"data.root={root}", f"run.dir={folder}", "logger=csv"]
    words += ["trainer.accelerator=cpu", "trainer.precision=32", "trainer.max_steps=12", "trainer.validations=2"]
    words.append("data.workers=1")  # as on a GPU
    return words + [word.format(root=root) for word in TINY[experiment].split()]


def run(*words):
    with mock.patch.object(sys, "argv", ["espalier", *map(str, words)]):
        main()


def follow(script, root):
    """Run a script's `espalier` commands, and count them. Training is cut short, on a small random network."""
    lines = [line for line in script.splitlines() if line.startswith("espalier ")]
    for line in lines:
        command, *words = shlex.split(line.replace("/datasets", str(root)), comments=True)[1:]
        if command == "train":
            words = _shortened(words, root)
        if HAS_ONNX or command != "export" or "format=darknet" in words:
            run(command, *words)
    return len(lines)


def _shortened(words, root):
    at = next(index for index, word in enumerate(words) if word.startswith("experiment="))
    experiment = words[at].removeprefix("experiment=").replace("mine", "yolo9000_fast")
    if experiment == "rescore":
        looks = any(word.startswith("data.root=") for word in words) and "model.images=false" not in words
        short = ["logger=csv", *FEW_TRIALS.split(), *(TINY_BACKBONE if looks else [])]
    else:
        short = tiny(root, "null", experiment)[2:]
    return [*words[: at + 1], *short, *words[at + 1 :]]


def refusal(capsys, *words):
    """The message of a command that must end as a user's mistake."""
    with pytest.raises(SystemExit) as stop:
        run(*words)
    message = capsys.readouterr().err.partition("error: ")[2]  # a progress bar may come first
    assert stop.value.code == 2
    assert message
    assert "Traceback" not in message
    return message


def command(script, *words):
    return [sys.executable, str(CHECKOUT / f"{script}.py"), *map(str, words)]


def run_process(script, *words, timeout=600):
    done = subprocess.run(command(script, *words), capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr
    return done.stdout


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def metrics(folder):
    return json.loads((Path(folder) / "metrics.json").read_text())


def last_weights(folder):
    return torch.load(Path(folder) / "checkpoints" / "last.ckpt", weights_only=True)["state_dict"]
