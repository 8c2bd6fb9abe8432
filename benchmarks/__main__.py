"""`python -m benchmarks [NAME]`. Each benchmark is a module with a `main(root, accelerator, folder)`."""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

from espalier.distributed.memory import avoid_page_faults
from espalier.io.console import exit_on_mistake

METHODS = ["yolo9000", "rcnn_context", "rescore", "annotation"]
COMMANDS = ["train", "load", "predict", "score", "scale", "report"]
LONG = ["context", "errors", "faults", "label_issues", "library", "names", "own_data"]
CHECKOUT = Path(__file__).parents[1]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Compare Espalier with plain alternatives.")
    parser.add_argument("name", nargs="?", choices=[*METHODS, *COMMANDS, *LONG], help="default: all but the long ones")
    parser.add_argument("--data", type=Path, default=CHECKOUT.parent / "shared" / "data", help="a data.root")
    parser.add_argument("--accelerator", default="auto", help="auto, cpu or cuda")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    names = [options.name] if options.name else METHODS + COMMANDS
    root = options.data.resolve()

    avoid_page_faults()  # as the commands do; the baselines gain from it too
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # silences the profiler, which measures memory
    os.chdir(CHECKOUT)
    for name in names:
        with exit_on_mistake(), tempfile.TemporaryDirectory() as scratch:
            benchmark = importlib.import_module(f"benchmarks.{name}")
            benchmark.main(root, options.accelerator, Path(scratch))


if __name__ == "__main__":
    main()
