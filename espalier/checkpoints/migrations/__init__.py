"""Bringing a checkpoint of an earlier format up to the present one. Each method has a file of its own here."""

from typing import Any

from espalier.checkpoints.migrations import annotation, rcnn_context, yolo9000
from espalier.settings.migrations import FORMAT_VERSION, migrate_config

_OF_METHOD = {
    "model/annotation": annotation.migrate,
    "model/darknet19": yolo9000.migrate,
    "model/rcnn_context": rcnn_context.migrate,
    "model/rescore": rcnn_context.migrate,
    "model/yolo9000": yolo9000.migrate,
}


def migrate_checkpoint(content: dict[str, Any]) -> None:
    """Change what was read from a checkpoint file in place."""
    header = content["espalier"]
    version = header["format"]
    if version == FORMAT_VERSION:
        return
    migrate_config(header["config"], version)
    header.setdefault("data", {})
    if migrate := _OF_METHOD.get(header["config"]["model"]["_target_"]):
        migrate(content, version)
    header["format"] = FORMAT_VERSION
