"""`init_from`: starting a network from a checkpoint that may have another tree, other anchors or fewer layers."""

import torch
from torch import Tensor, nn

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError
from yolo9000.hierarchy.synsets import synset_of
from yolo9000.models.anchor_free_head import AnchorFreeHead
from yolo9000.models.anchor_heads import AnchorHead
from yolo9000.models.detector import Detector
from yolo9000.models.head import TreeHead
from yolo9000.models.network import TreeNetwork
from yolo9000.networks import EMA_PREFIX
from yolo9000.specs import spec_of
from yolo9000.wordtree import plain_name

Weights = dict[str, Tensor]


@torch.no_grad()
def transfer_weights(network: TreeNetwork, checkpoint: Checkpoint) -> str:
    """Copy all that fits into `network`, and return words for the user that say what that was."""
    backbone_weights = _weights_of(checkpoint, "backbone")
    if not backbone_weights or not _fill_first_layers(network.backbone, backbone_weights):
        raise UserError("init_from holds another backbone. Use the backbone settings that it had.")

    # The head's rows mean something only if every layer below them is the checkpoint's.
    neck = (isinstance(network, Detector) and network.neck) or nn.Identity()
    neck_weights = _weights_of(checkpoint, "neck")
    has_all_layers = _covers(network.backbone, backbone_weights) and _covers(neck, neck_weights)
    if not (has_all_layers and _fill_first_layers(neck, neck_weights)):
        return "its backbone"

    head = network.head
    head_weights = _weights_of(checkpoint, "head")
    has_anchors = isinstance(head, AnchorHead) and _fill_box_rows(head, head_weights)
    if isinstance(head, AnchorFreeHead):  # the same neck has served the same kind of head
        head.box_layer.load_state_dict(_weights_of(checkpoint, "head.box_layer"))
        head.refiner.load_state_dict(_weights_of(checkpoint, "head.refiner"))
    node_count = _fill_class_rows(head, head_weights, spec_of(checkpoint).tree.ids)
    taken = "its network and anchors" if has_anchors else "its network"
    return f"{taken}, with the rows of {node_count:,} of this tree's {len(head.tree):,} nodes"


def _weights_of(checkpoint: Checkpoint, part: str) -> Weights:
    prefix = f"{EMA_PREFIX}{part}."
    return {key.removeprefix(prefix): value for key, value in checkpoint.weights.items() if key.startswith(prefix)}


def _covers(module: nn.Module, weights: Weights) -> bool:
    return len(weights) == len(module.state_dict())


def _fill_first_layers(module: nn.Module, weights: Weights) -> bool:
    """Copy `weights` if all of them fit. They go by position, as a layer has another name when built from a `.cfg`."""
    pairs = list(zip(module.state_dict().values(), weights.values(), strict=False))
    if len(pairs) < len(weights) or any(destination.shape != source.shape for destination, source in pairs):
        return False
    for destination, source in pairs:
        destination.copy_(source)
    return True


def _fill_box_rows(head: AnchorHead, weights: Weights) -> bool:
    """Copy the anchors and the box rows, if `weights` are a detector's with as many anchors."""
    if "anchors" not in weights or weights["anchors"].shape != head.anchors.shape:
        return False
    head.anchors.copy_(weights["anchors"])
    head.box_weight.copy_(weights["box_weight"])
    head.box_bias.copy_(weights["box_bias"])
    return True


def _fill_class_rows(head: TreeHead, weights: Weights, stored_ids: list[str]) -> int:
    """Copy the rows of the nodes that both trees have, and count them."""
    stored_nodes = _match_nodes(head.tree.ids, stored_ids)
    for parameter, stored in ((head.class_weight, weights["class_weight"]), (head.class_bias, weights["class_bias"])):
        rows = stored[:, list(stored_nodes.values())]
        if len(rows) != head.anchor_count:
            rows = rows.mean(0)
        parameter[:, list(stored_nodes)] = rows
    return len(stored_nodes)


def _match_nodes(ids: list[str], stored_ids: list[str]) -> dict[int, int]:
    """The stored tree's node for each of ours: by id, or else by meaning, as a user's "Dog" is WordNet's n02084071."""
    lookup = {plain_name(synset_of(node_id)): node for node, node_id in enumerate(stored_ids)}
    lookup |= {node_id: node for node, node_id in enumerate(stored_ids)}
    matches = {}
    for node, node_id in enumerate(ids):
        stored_node = lookup.get(node_id, lookup.get(plain_name(synset_of(node_id))))
        if stored_node is not None:
            matches[node] = stored_node
    return matches
