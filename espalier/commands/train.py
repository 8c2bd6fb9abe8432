"""`espalier train`: compose the config with Hydra, and start a run for it."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from espalier.commands.sweep import Sweep
from espalier.commands.usage import asks_for_help
from espalier.distributed import stopping
from espalier.distributed.cluster import under_srun
from espalier.errors import UserError
from espalier.io.console import exit_on_mistake
from espalier.settings.catalog import take_config_folders
from espalier.settings.components import CONFIGS, make_importable
from espalier.settings.composition import chosen_files, explain, hydra_words, split_flags, typed_keys
from espalier.settings.recipes import settle

USAGE = """\
espalier train experiment=NAME [key=value ...] [--config-dir FOLDER] [--multirun]

The files below hold the settings of the chosen experiment. A key in data/NAME.yaml is typed as data.KEY=VALUE.
The experiment's file comes last and overrides the others. `--cfg job` prints the merged result."""

# A run writes to run.dir alone. These are words, not YAML, so that they also hold for a saved config.yaml.
_NO_HYDRA_OUTPUT = (
    *("hydra.run.dir=.", "hydra.output_subdir=null", "hydra.sweep.dir=runs", "hydra.sweep.subdir=."),
    *("hydra/job_logging=none", "hydra/hydra_logging=none"),
)


def main(arguments: list[str]) -> None:
    if asks_for_help(arguments):
        _print_help(arguments)
        return
    command_line = sys.argv
    program = command_line[: len(command_line) - len(arguments)]  # such as `train.py`, or `espalier train`
    flags, settings = split_flags(arguments)
    folders, _ = take_config_folders(arguments)
    words = hydra_words(settings, folders)
    sweep = Sweep()

    def job(composed: DictConfig) -> float | None:
        # Lightning starts the other ranks from this, with more settings at its end. Hydra wants them side by side.
        sys.argv = [*program, *flags, *settings]
        with _ending(), stopping.deferring_time_limit():
            make_importable(folders)  # here, because submitit runs this function in another process
            return _run(composed, typed_keys(words), sweep)

    # Hydra takes its words only from here.
    sys.argv = [command_line[0], *flags, *_NO_HYDRA_OUTPUT, *words]
    if {"-m", "--multirun"} & set(flags):
        _prepare_for_submitit()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come to us, not to Hydra's printer
    try:
        hydra.main(str(CONFIGS), "train")(job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(explain(error, words, folders)) from error
    finally:
        sys.argv = command_line
        sweep.compare_jobs()


def _print_help(arguments: list[str]) -> None:
    """The chosen config files as they are written, since Hydra's own help would drop their comments."""
    print(USAGE)
    for file in chosen_files(arguments):
        name = file.relative_to(CONFIGS) if file.is_relative_to(CONFIGS) else file
        print(f"\n# ----- {name}\n{file.read_text()}", end="")


def _prepare_for_submitit() -> None:
    """Its jobs inherit these variables."""
    os.environ.setdefault("SLURM_KILL_BAD_EXIT", "1")  # or the other ranks would wait for a failed one, on their GPUs
    if (CONFIGS.parent / "train.py").exists():  # a checkout that need not be installed
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(CONFIGS.parent)]))


@contextmanager
def _ending() -> Iterator[None]:
    """How a job fails. Hydra keeps the error of a sweep's job for the end of the sweep, and looks only at rank 0."""
    if HydraConfig.get().mode == RunMode.MULTIRUN and not under_srun():
        yield
        return
    try:
        with exit_on_mistake():  # here, before Hydra adds words of its own
            yield
    except Exception as error:
        if not under_srun():
            raise
        traceback.print_exception(error)
        raise SystemExit(1) from error


def _run(composed: DictConfig, typed: set[str], sweep: Sweep) -> float | None:
    hydra_config = HydraConfig.get()
    config = settle(composed, typed)
    config["experiment"] = hydra_config.runtime.choices.get("experiment", config["experiment"])
    if hydra_config.mode == RunMode.MULTIRUN:
        return sweep.run_job(config, typed, hydra_config.job.num)

    from espalier.training.lifecycle import train  # Lightning takes seconds to import, and a typo need not wait

    train(config, typed)
    return None
