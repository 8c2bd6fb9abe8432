"""Building data sets, models and backbones from their configs.

A live config names a class by `_target_`. A checkpoint names it by the config file that we ship for it, such as
`model/yolo9000`. So classes may move, and a checkpoint from a stranger can build nothing but ours.
"""

from functools import cache
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml

from espalier.errors import UserError
from espalier.settings.validation import naming_keys

Config = dict[str, Any]
GROUPS = ("data", "model", "backbone")
CONFIGS = Path(str(files("espalier.configs")))


def shipped_config(name: str) -> Config:
    return yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())


def build(config: Config, key: str, /, **extras: Any) -> Any:
    """Call `_target_` with the other entries. Nested mappings are passed on as data, never built."""
    arguments = {name: value for name, value in config.items() if name != "_target_"}
    try:
        target = resolve_name(_targets().get(config["_target_"]) or config["_target_"])
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}._target_={config['_target_']} cannot be imported: {error}.") from error
    with naming_keys(key):
        return target(**arguments, **extras)


def with_names(config: Config) -> Config:
    """The config as a checkpoint stores it."""
    names = {target: name for name, target in _targets().items()}
    named = {group: config[group]["_target_"] for group in GROUPS if group in config}
    return config | {group: config[group] | {"_target_": names.get(target, target)} for group, target in named.items()}


def with_target(stored: Config, group: str) -> Config:
    """One group of a checkpoint's config, ready for `build`."""
    name = stored[group]["_target_"]
    if name not in _targets() or not name.startswith(f"{group}/"):
        raise UserError(
            f"The checkpoint's {group} is {name}, which is not part of Espalier. "
            f"If you trust it, add {group}._target_={name} to the command."
        )
    return stored[group] | {"_target_": _targets()[name]}


def trusted(config: Config, group: str, typed: dict[str, Any]) -> Config:
    """A group ready to be built. Only a `_target_` that the user typed may be a class that is not ours."""
    return config[group] if f"{group}._target_" in typed else with_target(config, group)


@cache
def _targets() -> dict[str, str]:
    names = [f"{group}/{file.stem}" for group in GROUPS for file in sorted((CONFIGS / group).glob("*.yaml"))]
    return {name: target for name in names if (target := shipped_config(name).get("_target_"))}
