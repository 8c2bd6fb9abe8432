"""The `espalier` command, which `train.py`, `eval.py` and `predict.py` also call."""

import importlib
import sys
from importlib.resources import files
from pathlib import Path

from espalier.distributed.cluster import die_with_the_launcher
from espalier.distributed.memory import avoid_page_faults
from espalier.errors import UserError, did_you_mean
from espalier.io.console import exit_on_mistake

COMMANDS = ("train", "eval", "predict", "check", "compare", "export", "tree", "fetch")
USAGE = """\
Espalier trains vision models that know how labels relate.

  espalier train experiment=yolo9000                       the built-in sample: minutes on a CPU
  espalier check data.root=/datasets                       what is in your data, and what is wrong with it
  espalier train experiment=yolo9000 data.root=/datasets   train on it
  espalier eval ckpt=RUN/checkpoints/best.ckpt
  espalier eval detections=results.json data.root=coco     score and explain any other detector
  espalier check ckpt=RUN                                  which labels are probably wrong or missing
  espalier compare RUN RUN                                 which run won, and by how much
  espalier predict ckpt=RUN/checkpoints/best.ckpt source=photos/
  espalier export ckpt=RUN/checkpoints/best.ckpt           ONNX, or format=darknet
  espalier tree animals.yaml                               build, print, search and export a hierarchy
  espalier fetch experiment=yolo9000                       download ahead, for nodes without a network

Experiments:
{experiments}

Add --help to a command to see its settings."""


def main(command: str | None = None) -> None:
    arguments = sys.argv[1:]  # sys.argv stays whole: Lightning starts the other ranks from it
    if command is None:
        if not arguments or arguments[0] in ("-h", "--help"):
            print(USAGE.format(experiments=_experiments()))
            return
        command, *arguments = arguments
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # a job's locale may be ASCII
    avoid_page_faults()
    die_with_the_launcher()
    with exit_on_mistake():
        if command not in COMMANDS:
            raise UserError(f"There is no command {command}.{did_you_mean(command, COMMANDS)}")
        module = "evaluate" if command == "eval" else command
        importlib.import_module(f"espalier.commands.{module}").main(arguments)


def _experiments() -> str:
    """Each is described by the second line of its file."""
    found = sorted(Path(str(files("espalier.configs")), "experiment").glob("*.yaml"), key=lambda file: file.stem)
    return "\n".join(f"  {file.stem:<19}{file.read_text().splitlines()[1].lstrip('# ')}" for file in found)
