"""From the words of `train` to a config, with Hydra."""

import json
import os
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from espalier.errors import UserError, did_you_mean
from espalier.settings import overrides
from espalier.settings.components import CONFIGS, Config
from espalier.settings.recipes import settle

_FOLDER_FLAGS = {"--config-dir", "-cd"}
_PATH_FLAGS = {*_FOLDER_FLAGS, "--config-path", "-cp"}


def compose(arguments: list[str]) -> Config:
    """The config that `train` would run, for the commands that look at its data."""
    flags, settings = split_flags(arguments)
    words = [overrides.quoted(part) for word in settings for part in spelt_out(word, arguments)]
    folders = [f"file://{folder.absolute()}" for folder in _own_folders(arguments)]
    search = [f"hydra.searchpath={json.dumps(folders, ensure_ascii=False)}"]
    if strays := [word for before, word in pairwise(["", *flags]) if not _names_a_folder(before, word)]:
        raise UserError(f"Cannot understand '{strays[0]}'. Settings are written key=value.")
    try:
        with hydra.initialize_config_dir(str(CONFIGS)):
            composed = hydra.compose("train", [*search, *words], return_hydra_config=True)
        experiment = composed.hydra.runtime.choices.experiment
        return settle(
            OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"]), typed_keys(words)
        ) | {"experiment": experiment}
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(explain(error, words)) from error


def split_flags(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Hydra's flags with their values, and the settings."""
    flags, settings = [], []
    for before, word in pairwise(["", *arguments]):
        is_setting = word.startswith("~") or ("=" in word and not word.startswith("-"))
        if is_setting and before not in _PATH_FLAGS:
            settings.append(word)
        else:
            flags.append(word)
    return flags, settings


def _names_a_folder(before: str, word: str) -> bool:
    return before in _FOLDER_FLAGS or word.partition("=")[0] in _FOLDER_FLAGS


def _own_folders(arguments: list[str]) -> list[Path]:
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("-") else [word])]
    return [Path(folder) for flag, folder in pairwise(words) if flag in _FOLDER_FLAGS]


def typed_keys(words: list[str]) -> set[str]:
    return {word.lstrip("+~").partition("=")[0] for word in words}


def spelt_out(word: str, arguments: list[str]) -> list[str]:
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


def explain(error: Exception, words: list[str]) -> str:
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
    with hydra.initialize_config_dir(str(CONFIGS)):
        config: Any = OmegaConf.to_container(hydra.compose("train", [word for word in words if word in shipped]))
    return [key for key in overrides.flatten(config) if "sample." not in key]
