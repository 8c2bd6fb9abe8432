"""`espalier train`: compose the config with Hydra, and start a run for it."""

import json
import os
import re
import sys
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from espalier import overrides
from espalier.cluster import under_srun
from espalier.components import CONFIGS, Config
from espalier.console import is_first_rank, say
from espalier.errors import UserError, did_you_mean, exit_on_mistake
from espalier.recipes import settle

# A run writes to run.dir alone. These are words, not YAML, so that they also hold for a saved config.yaml.
_NO_HYDRA_OUTPUT = (
    *("hydra.run.dir=.", "hydra.output_subdir=null", "hydra.sweep.dir=runs", "hydra.sweep.subdir=."),
    *("hydra/job_logging=none", "hydra/hydra_logging=none"),
)

_FOLDER_FLAGS = {"--config-dir", "-cd"}


def main(arguments: list[str]) -> None:
    typed = sys.argv

    def job(composed: DictConfig) -> float | None:
        sys.argv = typed
        # Here, before Hydra adds words of its own. A sweep goes on to its other jobs, and fails at its end.
        with nullcontext() if HydraConfig.get().mode == RunMode.MULTIRUN else exit_on_mistake():
            return _run(composed, _keys(words))

    words = [overrides.quoted(part) for word in arguments for part in _spelt_out(word, arguments)]
    # Hydra's parser wants all overrides side by side.
    at = next((index for index, word in enumerate(words) if "=" in word and word[0] != "-"), len(words))
    sys.argv = [typed[0], *words[:at], *_NO_HYDRA_OUTPUT, *words[at:]]
    if (CONFIGS.parent / "train.py").exists() and {"-m", "--multirun"} & set(arguments):
        # submitit's jobs must find a checkout that is not installed.
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(CONFIGS.parent)]))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come to us, not to Hydra's printer
    try:
        hydra.main(str(CONFIGS), "train", version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_explain(error, words)) from error
    finally:
        sys.argv = typed


def compose(arguments: list[str]) -> Config:
    """The config that `train` would run, for the commands that look at its data."""
    words = [
        overrides.quoted(part)
        for word in arguments
        if "=" in word and word[0] != "-"
        for part in _spelt_out(word, arguments)
    ]
    folders = [f"file://{folder.absolute()}" for folder in _own_folders(arguments)]
    search = [f"hydra.searchpath={json.dumps(folders, ensure_ascii=False)}"]
    if strays := [
        word for before, word in pairwise(["", *arguments]) if "=" not in word and not {before, word} & _FOLDER_FLAGS
    ]:
        raise UserError(f"Cannot understand '{strays[0]}'. Settings are written key=value.")
    try:
        with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
            composed = hydra.compose("train", [*search, *words], return_hydra_config=True)
        experiment = composed.hydra.runtime.choices.experiment
        return settle(
            OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"]), _keys(words)
        ) | {"experiment": experiment}
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_explain(error, words)) from error


def _own_folders(arguments: list[str]) -> list[Path]:
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("-") else [word])]
    return [Path(folder) for flag, folder in pairwise(words) if flag in _FOLDER_FLAGS]


def _keys(words: list[str]) -> set[str]:
    return {word.lstrip("+~").partition("=")[0] for word in words}


def _spelt_out(word: str, arguments: list[str]) -> list[str]:
    """`backbone=` also takes a weights file, a darknet .cfg, or any model of timm."""
    key, _, value = word.partition("=")
    folders = [CONFIGS, *_own_folders(arguments)]
    if key != "backbone" or all(
        any((folder / key / f"{one}.yaml").exists() for folder in folders) for one in value.split(",")
    ):
        return [word]
    if value.lower().endswith(".cfg"):
        return ["backbone=darknet", f"backbone.cfg={value}"]
    return [f"backbone.weights={value}"] if os.path.isfile(value) else ["backbone=timm", f"backbone.name={value}"]


def _run(composed: DictConfig, typed_keys: set[str]) -> float | None:
    job = HydraConfig.get()
    config = settle(composed, typed_keys)
    config["experiment"] = job.runtime.choices.get("experiment", config["experiment"])
    name = str(config["experiment"]).replace("/", "-")
    if job.mode == RunMode.MULTIRUN:
        if config["trainer"]["devices"] != 1 and not under_srun():
            raise UserError(
                "With --multirun each rank would replay the whole sweep. Start the jobs one by one, or through "
                "submitit with hydra.launcher.tasks_per_node."
            )
        name = f"{name}-{job.job.num}"
        if config["run"]["dir"] is not None:
            config["run"]["dir"] = os.path.join(str(config["run"]["dir"]), str(job.job.num))

    from espalier.lifecycle import train  # after the config is known to be sound: PyTorch takes seconds to import
    from espalier.run_folder import RunFolder

    folder = RunFolder(Path(str(config["run"]["dir"])).expanduser())
    if job.mode == RunMode.MULTIRUN and folder.metrics.exists():  # a sweep that resumes keeps its finished jobs
        folder.checkpoint_to_resume(config, may_be_finished=True)
    else:
        folder = train(config, name)
    if job.mode != RunMode.MULTIRUN or not is_first_rank():
        return None
    say(f"Job {job.job.num} returns {config['metric']} = {(score := folder.score(config['metric'])):.4f}")
    return score


def _explain(error: Exception, words: list[str]) -> str:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        return (
            f"There is no {group} {choice}.{did_you_mean(choice, error.options)} Choices: {', '.join(error.options)}."
        )
    if unknown := re.match(r"Could not override '([^']+)'", str(error)):
        key = unknown[1]
        return f"There is no setting {key}.{did_you_mean(key, _known_keys(words))} To add a new one, write +{key}=..."
    return str(error).split("\n")[0]


def _known_keys(words: list[str]) -> list[str]:
    shipped = [f"experiment={file.stem}" for file in (CONFIGS / "experiment").glob("*.yaml")]
    with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
        config: Any = OmegaConf.to_container(hydra.compose("train", [word for word in words if word in shipped]))
    return [key for key in overrides.flatten(config) if "sample." not in key]
