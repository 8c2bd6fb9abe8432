"""Earlier checkpoints of the YOLO9000 detector and of its classifier."""

from typing import Any

from espalier.settings.migrations import add_missing


def migrate(content: dict[str, Any], version: int) -> None:
    spec = content["espalier"]["blueprint"]
    if version < 2:
        add_missing(spec, neck=None, reach=1, category_ids={})
