import argparse
import importlib
import os
import tempfile
from pathlib import Path

from espalier.distributed.memory import avoid_page_faults
from espalier.io.console import exit_on_mistake

METHODS = ["yolo9000", "rcnn_context", "rescore", "annotation"]
COMMANDS = ["train", "load", "predict", "score", "scale"]
CHECKOUT = Path(__file__).parents[1]

parser = argparse.ArgumentParser("python -m benchmarks", description="Compare Espalier with plain alternatives.")
parser.add_argument("name", nargs="?", choices=[*METHODS, *COMMANDS, "faults"], help="default: all but faults")
parser.add_argument("--data", type=Path, default=CHECKOUT.parent / "shared" / "data", help="a data.root")
parser.add_argument("--accelerator", default="auto", help="auto, cpu or cuda")
options = parser.parse_args()

avoid_page_faults()  # as the commands do; the baselines gain from it too
os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler, which measures memory, is chatty
root = options.data.resolve()
os.chdir(CHECKOUT)
for name in [options.name] if options.name else METHODS + COMMANDS:
    with exit_on_mistake(), tempfile.TemporaryDirectory() as scratch:
        importlib.import_module(f"benchmarks.{name}").main(root, options.accelerator, Path(scratch))
