"""Darknet's hierarchy files: `9k.tree`, with `9k.names` and `coco9k.map` beside it."""

import re
from pathlib import Path

from espalier.errors import UserError
from espalier.files import read_lines
from yolo9000.synsets import COCO_SYNSETS
from yolo9000.wordtree import WordTree


def read_tree(path: Path) -> WordTree:
    """Each line is `id parent`. The parent is a node's place in the file, from 0, or -1 for a root."""
    ids, parents = [], []
    for number, line in read_lines(path):
        if not (match := re.fullmatch(r"(.*[^\s,;])[\s,;]+(-?\d+)", line)):
            raise UserError(f"{path}, line {number}: expected a label and its parent's index, such as 'dog 0'.")
        ids.append(match[1])
        parents.append(int(match[2]))
    names_file = path.with_suffix(".names")
    names = [line for _, line in read_lines(names_file)] if names_file.is_file() else ids
    if len(names) != len(ids):
        raise UserError(f"{names_file} has {len(names)} names, but {path} has {len(ids)} nodes.")
    try:
        return WordTree(ids, parents, names)
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from error


def read_coco_map(tree_path: Path, tree: WordTree) -> dict[str, int]:
    """The node that darknet gives to each COCO class's synset. Empty if this tree came with no such map."""
    path = tree_path.with_name(f"coco{tree_path.stem}.map")
    if not path.is_file():
        return {}
    lines = [line for _, line in read_lines(path)]
    if len(lines) != len(COCO_SYNSETS) or not all(line.isdecimal() and int(line) < len(tree) for line in lines):
        raise UserError(f"{path} should hold a node of {tree_path.name} for each of COCO's 80 classes, one a line.")
    return dict(zip(COCO_SYNSETS.values(), map(int, lines), strict=True))
