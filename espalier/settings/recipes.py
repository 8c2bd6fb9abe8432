"""From a composed config to the one that runs: choose the recipe, resolve everything, make paths absolute."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from espalier.distributed.cluster import under_torchrun
from espalier.errors import UserError
from espalier.io.files import read_text
from espalier.settings import overrides
from espalier.settings.components import Config, shipped_config
from espalier.settings.migrations import FORMAT_VERSION, migrate_config

DATA_KEYS = ("data.root", "data.boxes", "data.labels", "data.detections")
PATH_KEYS = (
    *DATA_KEYS,
    "detections",
    "model.tree",
    "model.teacher",
    "backbone.weights",
    "backbone.cfg",
    "init_from",
    "cache.dir",
)
PACKAGE_CURE = "The very first line of an experiment's file must be: # @package _global_"
_NOT_PATHS = (None, "none", "pretrained", "wordnet", "supercategory")
OmegaConf.register_resolver("file_text", lambda path: read_text(Path(str(path)).expanduser()), replace=True)


def _unless_frozen(usual: Any, frozen: Any, *, _root_: DictConfig) -> Any:
    return frozen if OmegaConf.select(_root_, "model.frozen") else usual


OmegaConf.register_resolver("unless_frozen", _unless_frozen, replace=True)


def settle(composed: DictConfig, typed_keys: Collection[str]) -> Config:
    """The config that runs, as plain data.

    Args:
        composed: What Hydra made. Any mapping in it may have a `sample:` block, which holds under `recipe=sample`.
        typed_keys: The keys that the user set, which no `sample:` block overrides.
    """
    if OmegaConf.is_dict(composed.get("experiment")):
        raise UserError(f"The experiment's own settings would be ignored. {PACKAGE_CURE}")
    recipe = _choose_recipe(composed)

    raw = cast(Config, OmegaConf.to_container(composed))
    if not (raw.get("data") and raw.get("model")):
        raise UserError("The experiment names no data or no model. Start its defaults with a shipped one: - yolo9000")
    migrate_config(raw, raw.get("format", 1))  # it may be an earlier release's config.yaml
    raw = {"metric": "val/score"} | raw | {"format": FORMAT_VERSION, "recipe": recipe}

    sample_values = _pop_sample_blocks(raw)
    if recipe == "sample":
        raw = overrides.apply(raw, {key: value for key, value in sample_values.items() if key not in typed_keys})
    config = _resolved(raw)
    _refuse_idle_settings(config, typed_keys)
    return with_absolute_paths(config)


def _choose_recipe(composed: DictConfig) -> str:
    """Unless the user chose one, it is `full` once data is named, and else `sample`."""
    data_is_named = any(OmegaConf.select(composed, key) not in _NOT_PATHS for key in DATA_KEYS)
    recipe = composed.recipe or ("full" if data_is_named else "sample")
    if recipe not in ("full", "sample"):
        raise UserError(f"recipe is full or sample, not {recipe}.")
    if recipe == "full" and not data_is_named:
        raise UserError("recipe=full needs data. Set data.root or ESPALIER_DATA.")
    if composed.recipe is None and recipe == "sample" and _is_cluster_job(composed):
        raise UserError("No data is named for this cluster job. Set data.root, or ask for the sample: recipe=sample.")
    return recipe


def _resolved(raw: Config) -> Config:
    """With every `${...}` replaced by its value."""
    try:
        return cast(Config, OmegaConf.to_container(OmegaConf.create(raw), resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise UserError(f"Set {error.full_key}.") from error
    except OmegaConfBaseException as error:
        if isinstance(error.__context__, UserError):
            raise error.__context__ from None
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}.") from error


def _refuse_idle_settings(config: Config, typed_keys: Collection[str]) -> None:
    values = overrides.flatten(config)
    # A plug-in is meant to run, even if it was set in a file and not typed.
    plug_ins = [key.removesuffix("._target_") for key in values if ".custom_" in key and key.endswith("._target_")]
    for rule in shipped_config("idle_settings")["rules"]:
        if rule["when"] not in values or values[rule["when"]] != rule["is"]:
            continue
        for key in (*plug_ins, *sorted(typed_keys)):
            if any(f"{key}.".startswith(f"{idle}.") for idle in rule["idle"]):
                raise UserError(f"{key} has no effect where {rule['when']} is {rule['is']}: {rule['because']}.")


def with_absolute_paths(config: Config) -> Config:
    """So that `eval.py` finds them from any folder."""
    paths = {key: value for key, value in overrides.flatten(config).items() if key in PATH_KEYS}
    named = {key: _absolute(value) for key, value in paths.items() if value not in _NOT_PATHS}
    return overrides.apply(config, named)


def _absolute(path: object) -> object:
    if isinstance(path, list):
        return [_absolute(one) for one in path]
    return os.path.abspath(os.path.expanduser(str(path)))


def _pop_sample_blocks(node: Config, prefix: str = "") -> Config:
    """Take all `sample:` blocks out, and return their values by dotted key. An outer block overrides an inner one."""
    outer = overrides.flatten(node.pop("sample", {}), prefix)
    inner: Config = {}
    for key, child in node.items():
        if isinstance(child, dict):
            inner |= _pop_sample_blocks(child, f"{prefix}{key}.")
    return inner | outer


def _is_cluster_job(config: DictConfig) -> bool:
    devices = config.trainer.devices
    one_device = len(devices) == 1 if OmegaConf.is_list(devices) else devices == 1
    return "SLURM_JOB_ID" in os.environ or under_torchrun() or not one_device or config.trainer.num_nodes != 1
