"""Bringing a stored config, blueprint and stage results from an earlier format to the present one."""

from collections.abc import Callable
from typing import Any

from espalier.components import Config, with_names


def _add(group: dict[str, Any], **values: Any) -> None:
    """Those that the group does not have yet."""
    group |= values | group


def _from_1(config: Config, blueprint: dict[str, Any], results: dict[str, Any]) -> None:
    """Settings that came later get the values that describe how format 1 worked."""
    names = with_names(config)
    _add(config["trainer"], freeze_batch_norm=False, compile=False)
    if names["data"]["_target_"] == "data/coco_imagenet":
        _add(config["data"], box_format=None, year=None)
    if names["model"]["_target_"] == "model/yolo9000":
        _add(config["model"], senses=None, frozen=False, backbone_rate=1, neck=None)
        _add(config["model"]["loss"], positives=1, spread=0, coordinates="squares")
        _add(blueprint, neck=None, reach=1, category_ids={})


def _from_2(config: Config, blueprint: dict[str, Any], results: dict[str, Any]) -> None:
    names = with_names(config)
    _add(config["trainer"], sync_batchnorm=False)
    if names["data"]["_target_"].startswith("data/"):
        _add(config["data"], draw="plain")
    if names["data"]["_target_"] in ("data/coco_imagenet", "data/imagenet", "data/tags", "data/voc"):
        batch_size = config["data"]["batch_size"]
        _add(config["data"], base_batch_size=64 if batch_size == "auto" else batch_size)
    if names["model"]["_target_"].startswith("model/") and "optimizer" in config["model"]:
        _add(config["model"]["optimizer"], small_batch_power=1)
    if names["model"]["_target_"] == "model/yolo9000":
        _add(config["model"], start_objectness=None)
    if config["model"].get("frozen") and "augmentation" in config["data"]:  # these had no effect on cached maps
        config["data"]["augmentation"] |= {"hue": 0, "saturation": 1, "exposure": 1}
        config["data"]["train_sizes"] = [config["data"]["size"]]
    # A tagger knew its tags only in lower case, and added them whatever their scores.
    if names["model"]["_target_"] == "model/annotation":
        blueprint.setdefault("spellings", {})
        if "completion" in results:
            results["completion"].setdefault("thresholds", {"annotation": 0.0, "completion": 0.0})


_STEPS: list[Callable[[Config, dict[str, Any], dict[str, Any]], None]] = [_from_1, _from_2]
FORMAT_VERSION = len(_STEPS) + 1


def migrate(version: int, config: Config, blueprint: dict[str, Any], results: dict[str, Any] | None = None) -> None:
    """In place. A run's `config.yaml` comes with an empty blueprint and no results."""
    for step in _STEPS[version - 1 :]:
        step(config, blueprint, results or {})
