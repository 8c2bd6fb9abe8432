import argparse
import importlib
import os
from pathlib import Path

from espalier.cli import use_huge_pages
from espalier.errors import exit_on_mistake

parser = argparse.ArgumentParser("python -m benchmarks", description="Compare Espalier with plain alternatives.")
parser.add_argument("name", choices=["yolo9000", "rcnn_context", "rescore", "annotation"])
parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data", help="a data.root")
parser.add_argument("--accelerator", default="auto", help="auto, cpu or cuda")
options = parser.parse_args()

use_huge_pages()  # as the commands do; the baselines gain from it too
os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler, which measures memory, is chatty
with exit_on_mistake():
    importlib.import_module(f"benchmarks.{options.name}").main(options.data, options.accelerator)
