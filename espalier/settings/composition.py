"""From the words of `train` to a config, with Hydra."""

import json
import os
import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import cast

import hydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from espalier.errors import UserError, did_you_mean
from espalier.settings import overrides
from espalier.settings.catalog import FOLDER_FLAGS, take_config_folders
from espalier.settings.components import CONFIGS, Config, make_importable
from espalier.settings.recipes import PACKAGE_CURE, settle

_PATH_FLAGS = {*FOLDER_FLAGS, "--config-path", "-cp"}


def compose(arguments: list[str]) -> Config:
    """The config that `train` would run with these words, for Python and for the commands that look at its data."""
    folders, others = take_config_folders(arguments)
    make_importable(folders)
    flags, settings = split_flags(others)
    if flags:
        raise UserError(f"Cannot understand '{flags[0]}'. Settings are written key=value.")
    words = hydra_words(settings, folders)
    try:
        composed = _composed(words, folders)
        experiment = composed.hydra.runtime.choices.experiment
        without_hydra = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
        return settle(without_hydra, typed_keys(words)) | {"experiment": experiment}
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(explain(error, words, folders)) from error


def _composed(words: list[str], folders: list[Path]) -> DictConfig:
    addresses = [f"file://{folder.absolute()}" for folder in folders]
    search_path = f"hydra.searchpath={json.dumps(addresses, ensure_ascii=False)}"
    with hydra.initialize_config_dir(str(CONFIGS)):
        return hydra.compose("train", [search_path, *words], return_hydra_config=True)


def chosen_files(arguments: list[str]) -> list[Path]:
    """The config files that `train` would compose from these words. Later ones override earlier ones."""
    folders, others = take_config_folders(arguments)
    words = hydra_words(split_flags(others)[1], folders)
    try:
        choices = _composed(words, folders).hydra.runtime.choices
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(explain(error, words, folders)) from error
    groups = [group for group in choices if not group.startswith("hydra/")]
    groups.sort(key=lambda group: (group in ("experiment", "debug"), group == "debug", group))
    files = [folder / group / f"{choices[group]}.yaml" for group in groups for folder in (CONFIGS, *folders)]
    return [CONFIGS / "train.yaml", *filter(Path.is_file, files)]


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


def typed_keys(words: list[str]) -> set[str]:
    """The dotted keys that these words set, also inside a mapping such as `model.loss={positives:3}`."""
    keys = set()
    for word in words:
        key, _, value = word.lstrip("+~").partition("=")
        keys.add(key)
        if value.startswith("{"):
            with suppress(UserError):  # a sweep over mappings has no single value
                keys |= overrides.keys_set_by(overrides.parse([word]))
    return keys


def hydra_words(settings: list[str], folders: list[Path]) -> list[str]:
    """The typed settings as Hydra understands them. `folders` are the user's config folders."""
    return [overrides.quoted(part) for word in settings for part in _spelt_out(word, folders)]


def _spelt_out(word: str, folders: list[Path]) -> list[str]:
    """`backbone=` also takes a weights file, a darknet .cfg, or any model of timm."""
    key, _, value = word.partition("=")
    if key != "backbone" or all(_is_choice(key, name, folders) for name in value.split(",")):
        return [word]
    if value.lower().endswith(".cfg"):
        return ["backbone=darknet", f"backbone.cfg={value}"]
    if os.path.isfile(value):
        return [f"backbone.weights={value}"]
    return ["backbone=timm", f"backbone.name={value}"]


def _is_choice(group: str, name: str, folders: list[Path]) -> bool:
    return any((folder / group / f"{name}.yaml").exists() for folder in (CONFIGS, *folders))


def explain(error: Exception, words: list[str], folders: list[Path]) -> str:
    """One of Hydra's errors as a message that says what can be typed instead."""
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        guess = did_you_mean(choice, error.options)
        return f"There is no {group} {choice}.{guess} Choices: {', '.join(error.options)}."
    if unknown := re.match(r"Could not override '([^']+)'", str(error)):
        key = unknown[1]
        return f"{overrides.unknown_setting(key, _known_keys(words, folders))} To add a new one, write +{key}=..."
    first_line = str(error).split("\n")[0]
    if re.match(r"In 'experiment/.*Invalid Defaults List override", first_line):
        return f"{first_line} {PACKAGE_CURE}"
    return first_line


def _known_keys(words: list[str], folders: list[Path]) -> list[str]:
    """The settings that exist once the typed experiment and other groups are chosen."""
    pairs = (word.partition("=") for word in words)
    choices = [f"{group}={name}" for group, _, name in pairs if _is_choice(group, name, folders)]
    config = cast(Config, OmegaConf.to_container(_composed(choices, folders)))
    del config["hydra"]
    return [key for key in overrides.flatten(config) if "sample." not in key]
