"""Bringing a stored config, and a checkpoint's blueprint, from an earlier format to the present one."""

from collections.abc import Callable
from typing import Any

from espalier.components import Config, with_names


def _from_1(config: Config, blueprint: dict[str, Any]) -> None:
    """Settings that came later get the values that describe how format 1 worked."""

    def add(group: dict[str, Any], **values: Any) -> None:
        group |= values | group

    names = with_names(config)
    add(config["trainer"], freeze_batch_norm=False, compile=False)
    if names["data"]["_target_"] == "data/coco_imagenet":
        add(config["data"], box_format=None, year=None)
    if names["model"]["_target_"] == "model/yolo9000":
        add(config["model"], senses=None, frozen=False, backbone_rate=1, neck=None)
        add(config["model"]["loss"], positives=1, spread=0, coordinates="squares")
        add(blueprint, neck=None, reach=1, category_ids={})


_STEPS: list[Callable[[Config, dict[str, Any]], None]] = [_from_1]
FORMAT_VERSION = len(_STEPS) + 1


def migrate(version: int, config: Config, blueprint: dict[str, Any]) -> None:
    for step in _STEPS[version - 1 :]:
        step(config, blueprint)
