"""Bringing a checkpoint's `espalier` entry from an earlier format to the present one."""

from collections.abc import Callable
from typing import Any


def _from_1(ours: dict[str, Any]) -> None:
    """Settings that came later get the values that describe how format 1 worked."""
    data, model = ours["config"]["data"], ours["config"]["model"]
    if data["_target_"] == "data/coco_imagenet":
        data |= {"box_format": None, "year": None}
    if model["_target_"] == "model/yolo9000":
        model |= {"senses": None, "frozen": False, "backbone_rate": 1, "neck": None}
        model["loss"] |= {"positives": 1, "coordinates": "squares", "focal": False}
        ours["blueprint"] |= {"neck": None, "reach": 1}


_STEPS: list[Callable[[dict[str, Any]], None]] = [_from_1]
FORMAT_VERSION = len(_STEPS) + 1


def migrate(ours: dict[str, Any]) -> None:
    for step in _STEPS[ours["format"] - 1 :]:
        step(ours)
