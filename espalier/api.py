"""The commands `train` and `eval` as Python functions. `espalier.train` and `espalier.evaluate` call these."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from espalier.checkpoints.run_folder import RunFolder, default_folder
from espalier.commands import evaluate as evaluate_command
from espalier.distributed import cluster
from espalier.distributed.memory import avoid_page_faults
from espalier.distributed.ranks import gather
from espalier.errors import UserError
from espalier.io.files import read_json
from espalier.settings import overrides
from espalier.settings.catalog import take_config_folders
from espalier.settings.composition import compose, typed_keys
from espalier.training import lifecycle


@dataclass(frozen=True)
class Run(os.PathLike[str]):
    """A finished training run or evaluation. As a path, it stands for its folder."""

    folder: Path
    metrics: dict[str, float]  # the content of `metrics.json`

    @property
    def report(self) -> Path:
        return RunFolder(self.folder).report

    def __fspath__(self) -> str:
        return str(self.folder)


def command_line(
    words: Sequence[str], config_dir: str | os.PathLike[str] | None, settings: Mapping[str, object]
) -> list[str]:
    flags = [] if config_dir is None else ["--config-dir", os.fspath(config_dir)]
    return [*flags, *words, *overrides.as_words(settings)]


def train(arguments: list[str]) -> Run:
    avoid_page_faults()
    config = compose(arguments)
    if _needs_launching(config["trainer"]["devices"]):
        folder = config["run"]["dir"] or default_folder(config["experiment"], resumable=True)
        return _in_new_processes("train", arguments, folder)
    return _finished(lifecycle.train(config, typed_keys(arguments)))


def evaluate(arguments: list[str]) -> Run:
    avoid_page_faults()
    _, words = take_config_folders(arguments)
    typed = overrides.parse(words)
    if _needs_launching(typed.get("trainer.devices", 1)):
        return _in_new_processes("eval", arguments, typed.get("run.dir") or default_folder("eval", resumable=False))
    return _finished(evaluate_command.main(arguments))


def _needs_launching(devices: object) -> bool:
    return devices != 1 and not (cluster.under_srun() or cluster.under_torchrun())


def _in_new_processes(command: str, arguments: list[str], folder: str | Path) -> Run:
    """Lightning starts further ranks by running its program again. That must be our command, not the user's script."""
    folder = Path(str(folder)).expanduser()
    words = [*arguments, *overrides.as_words({"run.dir": folder})]
    status = subprocess.run([sys.executable, "-m", "espalier", command, *words], check=False).returncode
    if status:
        raise UserError(f"espalier {command} ended with status {status}. It has printed the cause.")
    return _finished(RunFolder(folder))


def _finished(folder: RunFolder) -> Run:
    gather(None)  # the first rank writes the metrics
    return Run(folder.path.absolute(), read_json(folder.metrics))
