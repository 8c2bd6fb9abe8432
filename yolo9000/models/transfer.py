"""Starting a detector from a checkpoint that may have another tree, other anchors or fewer layers."""

import torch
from torch import Tensor, nn

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError
from yolo9000.hierarchy.synsets import synset_of
from yolo9000.models.detector import WEIGHTS_PREFIX, Detector
from yolo9000.wordtree import plain_name


@torch.no_grad()
def inherit(detector: Detector, checkpoint: Checkpoint) -> str:
    """Take over all that fits, and say what that was. The head keeps the rows of the nodes that both trees have."""

    def stored(part: str) -> dict[str, Tensor]:
        prefix = f"{WEIGHTS_PREFIX}{part}."
        return {key.removeprefix(prefix): value for key, value in checkpoint.weights.items() if key.startswith(prefix)}

    if not stored("backbone") or not _fill(detector.backbone, stored("backbone")):
        raise UserError("init_from holds another backbone. Use the backbone settings that it had.")
    is_whole = len(stored("backbone")) == len(detector.backbone.state_dict())
    if not (
        is_whole and len(stored("neck")) == len(detector.neck.state_dict()) and _fill(detector.neck, stored("neck"))
    ):
        return "its backbone"

    head, theirs, boxes = detector.head, stored("head"), ""
    if theirs["anchors"].shape == head.anchors.shape and checkpoint.spec["anchors"] and not detector.is_classifier:
        boxes = " and anchors"
        for name in ("anchors", "box_weight", "box_bias"):
            getattr(head, name).copy_(theirs[name])
    ours, rows = _shared_nodes(head.tree.ids, checkpoint.spec["tree"]["ids"])
    for name in ("class_weight", "class_bias"):
        kept = theirs[name][:, rows]
        getattr(head, name)[:, ours] = kept if len(kept) == len(head.anchors) else kept.mean(0)
    return f"its network{boxes}, with the rows of {len(rows):,} of this tree's {len(head.tree):,} nodes"


def _fill(module: nn.Module, stored: dict[str, Tensor]) -> bool:
    """From the first layer on, by position: the same layers have other names when built from a `.cfg`."""
    pairs = list(zip(module.state_dict().values(), stored.values(), strict=False))
    if len(pairs) < len(stored) or any(ours.shape != theirs.shape for ours, theirs in pairs):
        return False
    for ours, theirs in pairs:
        ours.copy_(theirs)
    return True


def _shared_nodes(ours: list[str], theirs: list[str]) -> tuple[list[int], list[int]]:
    """By id, or else by meaning: a user's "Dog" is WordNet's n02084071."""
    rows = {plain_name(synset_of(node_id)): row for row, node_id in enumerate(theirs)}
    rows |= {node_id: row for row, node_id in enumerate(theirs)}
    found = {node: rows.get(node_id, rows.get(plain_name(synset_of(node_id)))) for node, node_id in enumerate(ours)}
    return [node for node, row in found.items() if row is not None], [row for row in found.values() if row is not None]
