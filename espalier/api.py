"""The commands `train` and `eval` as Python functions. `espalier.train` and `espalier.evaluate` call these."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from espalier.checkpoints.run_folder import RunFolder
from espalier.commands import evaluate as evaluate_command
from espalier.distributed.memory import avoid_page_faults
from espalier.distributed.ranks import gather
from espalier.io.files import read_json
from espalier.settings import overrides
from espalier.settings.composition import compose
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
    return _finished(lifecycle.train(config))


def evaluate(arguments: list[str]) -> Run:
    avoid_page_faults()
    return _finished(evaluate_command.main(arguments))


def _finished(folder: RunFolder) -> Run:
    gather(None)  # the first rank writes the metrics
    return Run(folder.path.absolute(), read_json(folder.metrics))
