"""What `espalier tree` does."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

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


def run(data: object, checkpoint: Any, **given: Any) -> None:
    options = TreeOptions(**given)
    if data and not isinstance(data, DetectionData):
        raise UserError("That experiment has no tree. Name yolo9000, yolo9000_fast or darknet19.")
    tree = _build(options, data, checkpoint)
    if options.out:
        out = options.out.expanduser()
        refuse_to_replace(out, *[out.with_suffix(".names")] * (out.suffix.lower() == ".tree"))
        write_tree(out, tree)
        say(f"Wrote {out}")
    elif options.find:
        word = plain_name(options.find)
        if not (found := [node for node in range(len(tree)) if word in plain_name(tree.title(node))]):
            raise UserError(f"No node has {options.find} in its name or id.{did_you_mean(options.find, tree.names)}")
        say(
            "\n".join(
                " > ".join([*(tree.names[step] for step in tree.path(node)[:-1]), tree.title(node)]) for node in found
            )
        )
    else:
        tops = [tree.find(options.under)] if options.under else tree.children[-1]
        below = np.bincount(tree.paths[tree.paths >= 0]) - 1
        say("\n".join(line for top in tops for line in _lines(tree, top, options.depth or len(tree), below)))
    leaves = len(tree) - len(tree.children) + 1
    say(f"Nodes: {len(tree):,}. Leaves: {leaves:,}. Roots: {len(tree.children[-1]):,}. Depth: {tree.depths.max()}.")


def _build(options: TreeOptions, data: Any, checkpoint: Any) -> WordTree:
    source, cache = options.model.tree, Cache(options.cache["dir"])
    if checkpoint:
        if "tree" not in checkpoint.spec:
            raise UserError(f"The checkpoint's method is {checkpoint.method}, which has no tree.")
        return WordTree(**checkpoint.spec["tree"])
    if data:
        return tree_for_data(data, source, options.model.senses, cache)[0]
    if options.classes:
        return tree_for(options.classes, (), source, options.model.senses, cache=cache)[0]
    if source in (None, "wordnet", "none", "supercategory"):
        raise UserError("Name a hierarchy file, a checkpoint (ckpt=), data (data.root=) or classes=[dog,cat].")
    return read_tree(Path(source).expanduser())


def _lines(tree: WordTree, node: int, levels: int, below: np.ndarray, first: str = "", rest: str = "") -> Iterator[str]:
    children = tree.children.get(node, []) if levels > 1 else []
    yield first + tree.title(node) + (f" (+{below[node]:,})" if below[node] and not children else "")
    for child in children:
        branch, stem = ("`- ", "   ") if child == children[-1] else ("|- ", "|  ")
        yield from _lines(tree, child, levels - 1, below, rest + branch, rest + stem)
