"""`espalier compare`: one table and one report for several runs."""

from pathlib import Path

from espalier.checkpoints.run_folder import RunFolder
from espalier.commands.usage import print_help
from espalier.diagnosis.comparison import compare_runs
from espalier.errors import UserError
from espalier.io.console import say
from espalier.settings import overrides
from espalier.settings.components import shipped_config


def main(arguments: list[str]) -> None:
    print_help(arguments, "compare.yaml")
    settings = [word for word in arguments if "=" in word and not Path(word).exists()]
    config = overrides.apply(shipped_config("compare"), overrides.parse(settings))
    paths = [Path(word).expanduser() for word in arguments if word not in settings]
    runs = {run.path.resolve(): run for path in paths for run in _finished_runs(path)}
    if len(runs) < 2:
        raise UserError("Name at least two finished runs, or a folder that holds them: espalier compare RUN RUN")
    compare_runs(list(runs.values()), str(config["metric"]), config["run"]["dir"])


def _finished_runs(path: Path) -> list[RunFolder]:
    if not path.is_dir():
        raise UserError(f"{path} is not a folder.")
    folders = [path] if RunFolder(path).config.exists() else sorted(path.iterdir())
    runs = [run for run in map(RunFolder, folders) if run.config.exists()]
    if not runs:
        raise UserError(f"{path} is no run folder, and holds none.")
    for run in runs:
        if not run.metrics.exists():
            say(f"{run.path} is left out, because it has not finished.")
    return [run for run in runs if run.metrics.exists()]
