"""Building data sets, models, backbones and plug-ins from their configs.

A config names its class under the key `_target_`. For one of our classes, a stored config holds the name of the
config file that we ship for it, such as `model/yolo9000`. So classes may move without breaking stored runs.
"""

import importlib
import inspect
import os
import sys
from annotationlib import Format
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml

from espalier.errors import UserError
from espalier.settings.validation import naming_keys

Config = dict[str, Any]
TARGET = "_target_"
GROUPS = ("data", "model", "backbone")
CONFIGS = Path(str(files("espalier.configs")))
METHOD_PACKAGES = ("annotation", "rcnn_context", "yolo9000")  # installed beside `espalier`
_INSTALL_FOLDER = Path(__file__).resolve().parents[2]


def shipped_config(name: str) -> Config:
    """The content of `configs/<name>.yaml`. Nothing in it is composed or resolved."""
    return yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())


@cache
def shipped_targets() -> dict[str, str]:
    """The import path of each of our data sets, models and backbones, by the name of its config file."""
    names = [f"{group}/{file.stem}" for group in GROUPS for file in sorted((CONFIGS / group).glob("*.yaml"))]
    return {name: target for name in names if (target := shipped_config(name).get(TARGET))}


def with_names(config: Config) -> Config:
    """The config as a run stores it: our classes are named by their config files."""
    name_of_target = {target: name for name, target in shipped_targets().items()}
    stored = dict(config)
    for group in GROUPS:
        if group in config:
            target = config[group][TARGET]
            stored[group] = config[group] | {TARGET: name_of_target.get(target, target)}
    return stored


def build(config: Config, key: str, /, **extras: object) -> Any:
    """Call the config's `_target_` with its other entries. Nested mappings are passed on as data, never built.

    Args:
        config: A mapping with a `_target_`.
        key: Where that mapping stands in the whole config, such as `model`. Messages use it.
        extras: Further arguments for the target.
    """
    if not isinstance(config, dict) or TARGET not in config:
        raise UserError(
            f"{key} needs a _target_: the import path of a class, as in {key}={{_target_:my_code.MyClass}}."
        )
    target = find_target(config[TARGET], key)
    arguments = {name: value for name, value in config.items() if name != TARGET}
    try:
        inspect.signature(target, annotation_format=Format.STRING).bind(**arguments, **extras)
    except TypeError as error:
        raise UserError(f"The settings under {key or 'predictor'} do not fit {config[TARGET]}: {error}.") from error
    with naming_keys(key):
        return target(**arguments, **extras)


def find_target(name: str, key: str) -> Any:
    """The class or function that an import path, or the name of one of our config files, stands for."""
    path = shipped_targets().get(name, name)
    package = path.partition(".")[0]
    if package in METHOD_PACKAGES:
        _refuse_shadowing(package)
    elif package != "espalier":
        make_importable([Path.cwd()])
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{key}._target_={name} cannot be imported: {error}. "
            "Your own code belongs in the working folder, or in a folder that --config-dir names."
        ) from error


def make_importable(folders: Iterable[Path]) -> None:
    """Let Python find the user's modules in these folders, after all installed ones."""
    for folder in map(os.path.abspath, folders):
        if folder not in sys.path:
            for package in METHOD_PACKAGES:  # first, or a data folder called `annotation` could pass for ours
                importlib.import_module(package)
            sys.path.append(folder)
    importlib.invalidate_caches()


def _refuse_shadowing(package: str) -> None:
    module = importlib.import_module(package)
    place = Path(module.__file__ or module.__path__[0]).resolve()
    if place != _INSTALL_FOLDER / package / "__init__.py":
        raise UserError(
            f"{place} hides Espalier's package {package} from Python. Rename it, or work in another folder."
        )
