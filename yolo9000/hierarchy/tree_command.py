"""What `espalier tree` does."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ConfigDict, PositiveInt

from espalier.errors import UserError, did_you_mean
from espalier.io.cache import Cache
from espalier.io.console import say
from espalier.io.outputs import refuse_to_replace
from espalier.loading.data_sets import DetectionData
from espalier.settings.validation import Settings
from yolo9000.hierarchy.labels import tree_for, tree_for_data
from yolo9000.hierarchy.tree_files import read_tree, write_tree
from yolo9000.wordtree import WordTree, plain_name

if TYPE_CHECKING:
    from espalier.checkpoints.checkpoint import Checkpoint


class TreeChoice(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    tree: str | None
    senses: dict[str, str] | None


class TreeOptions(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    model: TreeChoice
    cache: dict[str, str | None]
    classes: list[str] | None
    find: str | None
    under: str | None
    depth: PositiveInt | None
    out: Path | None


def run(data: object, checkpoint: Checkpoint | None, **settings: Any) -> None:
    """`data` and `checkpoint` are those that the user named, if any. `configs/tree.yaml` has the settings."""
    options = TreeOptions(**settings)
    tree = _build(options, data, checkpoint)
    if options.out:
        _write(tree, options.out.expanduser())
    elif options.find:
        say("\n".join(_search(tree, options.find)))
    else:
        say("\n".join(_outline(tree, options.under, options.depth)))
    root_count = len(tree.children[-1])
    say(f"Nodes: {len(tree):,}. Leaves: {len(tree.leaves):,}. Roots: {root_count:,}. Depth: {tree.depths.max()}.")


def _build(options: TreeOptions, data: object, checkpoint: Checkpoint | None) -> WordTree:
    source = options.model.tree
    cache = Cache(options.cache["dir"])
    if checkpoint:
        from yolo9000.specs import spec_of  # it imports torch, which takes seconds

        return spec_of(checkpoint).tree.build()
    if isinstance(data, DetectionData):
        return tree_for_data(data, source, options.model.senses, cache).tree
    if data:
        raise UserError("That experiment has no tree. Name yolo9000, yolo9000_fast or darknet19.")
    if options.classes:
        return tree_for(options.classes, (), source, options.model.senses, cache=cache).tree
    if source is None or source in ("wordnet", "none", "supercategory"):
        raise UserError("Name a hierarchy file, a checkpoint (ckpt=), data (data.root=) or classes=[dog,cat].")
    return read_tree(Path(source).expanduser())


def _write(tree: WordTree, path: Path) -> None:
    files = [path]
    if path.suffix.lower() == ".tree":
        files.append(path.with_suffix(".names"))
    refuse_to_replace(*files)
    write_tree(path, tree)
    say(f"Wrote {path}")


def _search(tree: WordTree, text: str) -> list[str]:
    """The path of each node that has `text` in its name or id."""
    word = plain_name(text)
    lines = []
    for node in range(len(tree)):
        if word in plain_name(tree.title(node)):
            ancestors = [tree.names[ancestor] for ancestor in tree.path(node)[:-1]]
            lines.append(" > ".join([*ancestors, tree.title(node)]))
    if not lines:
        raise UserError(f"No node has {text} in its name or id.{did_you_mean(text, tree.names)}")
    return lines


def _outline(tree: WordTree, under: str | None, depth: int | None) -> Iterator[str]:
    """A line for each node. Where the depth cuts a branch, its last line counts the nodes that are hidden."""
    descendant_counts = np.bincount(tree.paths[tree.paths >= 0]) - 1

    def lines(node: int, levels: int, own_prefix: str, children_prefix: str) -> Iterator[str]:
        children = tree.children.get(node, []) if levels > 1 else []
        hidden = 0 if children else descendant_counts[node]
        yield own_prefix + tree.title(node) + (f" (+{hidden:,})" if hidden else "")
        for child in children:
            branch, stem = ("`- ", "   ") if child == children[-1] else ("|- ", "|  ")
            yield from lines(child, levels - 1, children_prefix + branch, children_prefix + stem)

    tops = [tree.find(under)] if under else tree.children[-1]
    for top in tops:
        yield from lines(top, depth or len(tree), "", "")
