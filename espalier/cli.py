"""The `espalier` command, which `train.py`, `eval.py` and `predict.py` also call."""

import importlib
import os
import sys

from espalier.errors import UserError, did_you_mean, exit_on_mistake

COMMANDS = {"train": "train", "eval": "evaluate", "predict": "predict", "tree": "tree"}
USAGE = """\
Espalier trains vision models that know how labels relate.

  espalier train experiment=yolo9000                       the built-in sample: minutes on a CPU
  espalier train experiment=yolo9000 data.root=/datasets   your data
  espalier eval ckpt=RUN/checkpoints/best.ckpt
  espalier predict ckpt=RUN/checkpoints/best.ckpt source=photos/

Add --help to a command to see its settings."""


def main(command: str | None = None) -> None:
    arguments = sys.argv[1:]  # sys.argv stays whole: Lightning starts the other ranks from it
    if command is None:
        if not arguments or arguments[0] in ("-h", "--help"):
            print(USAGE)
            return
        command, *arguments = arguments
    use_huge_pages()
    with exit_on_mistake():
        if command not in COMMANDS:
            raise UserError(f"There is no command {command}.{did_you_mean(command, COMMANDS)}")
        importlib.import_module(f"espalier.commands.{COMMANDS[command]}").main(arguments)


def use_huge_pages() -> None:
    """Call before PyTorch is imported. Page faults on large tensors otherwise take a fifth of a CPU's time."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
