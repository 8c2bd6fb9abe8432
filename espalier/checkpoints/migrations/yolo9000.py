"""Earlier checkpoints of the YOLO9000 detector and of its classifier."""

from typing import Any

from espalier.settings.migrations import add_missing

_SPEC_KEYS_FOR_BOXES = ("anchors", "box_classes", "category_ids", "neck", "reach")
_WEIGHTS_FOR_BOXES = (".head.anchors", ".head.box_weight", ".head.box_bias")


def migrate(content: dict[str, Any], version: int) -> None:
    """Before format 3, a classifier was a detector without anchors, and a detector's design followed from `reach`."""
    spec = content["espalier"]["blueprint"]
    if version < 2:
        add_missing(spec, neck=None, reach=1, category_ids={})
    add_missing(spec, untrained_labels=[], canvas=None)
    if spec["neck"]:
        add_missing(spec["neck"], depths=1, fine_width=None)
    if spec["anchors"]:
        add_missing(spec, design="darknet" if spec["reach"] == 1 else "voting")
    else:
        _remove_box(spec, content["state_dict"])


def _remove_box(spec: dict[str, Any], weights: dict[str, Any]) -> None:
    """A classifier's box was never trained, so the optimiser's state has nothing of it."""
    for key in _SPEC_KEYS_FOR_BOXES:
        spec.pop(key, None)
    for key in [key for key in weights if key.endswith(_WEIGHTS_FOR_BOXES)]:
        del weights[key]
