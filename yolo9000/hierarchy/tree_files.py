"""Hierarchy files: nested YAML, a child,parent table, and darknet's `.tree` with `.names` and `coco9k.map` beside it.

In the first two, a node whose id differs from its name is written `dog <n02084071>`.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from espalier.errors import UserError
from espalier.io.files import read_lines, read_yaml_nodes, write_text
from espalier.io.tables import Row, read_table, write_table
from yolo9000.hierarchy.synsets import COCO_SYNSETS
from yolo9000.wordtree import WordTree, plain_name

YAML_SUFFIXES, TABLE_SUFFIXES = (".yaml", ".yml"), (".csv", ".tsv", ".txt")
_CHILD_TITLES = ("child", "label", "class", "name", "category", "node")
_PARENT_TITLES = ("parent", "supercategory", "superclass")
Link = tuple[str, str | None]  # a node and its parent


def read_tree(path: Path) -> WordTree:
    """The suffix tells the format."""
    suffix = path.suffix.lower()
    if suffix in YAML_SUFFIXES:
        return tree_from_links(_nested_links(path, read_yaml_nodes(path), None), str(path))
    is_darknet = suffix == ".txt" and any(line.endswith(" -1") for _, line in read_lines(path))
    if suffix in TABLE_SUFFIXES and not is_darknet:
        return tree_from_links(_table_links(path), str(path))
    return _read_darknet(path)


def tree_from_links(links: Iterable[Link], origin: str) -> WordTree:
    """A parent that is nobody's child is a root. Letter case does not tell nodes apart."""
    nodes: dict[str, tuple[str, str, str | None]] = {}
    for text, parent in links:
        node_id, name = _id_and_name(text)
        if (key := plain_name(node_id)) in nodes:
            places = " and ".join(f"under {above}" if above else "as a root" for above in (nodes[key][2], parent))
            raise UserError(f"{origin}: {text} appears twice, {places}. A label has one place in a tree.")
        nodes[key] = node_id, name, parent
    for _, _, parent in list(nodes.values()):
        if parent:
            nodes.setdefault(plain_name(_id_and_name(parent)[0]), (*_id_and_name(parent), None))
    index = {key: node for node, key in enumerate(nodes)}
    parents = [index[plain_name(_id_and_name(parent)[0])] if parent else -1 for _, _, parent in nodes.values()]
    return _checked(origin, [one[0] for one in nodes.values()], parents, [one[1] for one in nodes.values()])


def _id_and_name(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.*\S) <([^<>]+)>", text)
    return (match[2], match[1]) if match else (text, text)


def _checked(origin: str, ids: list[str], parents: list[int], names: list[str]) -> WordTree:
    try:
        return WordTree(ids, parents, names)
    except ValueError as error:
        raise UserError(f"{origin}: {error}.") from error


def _nested_links(path: Path, node: yaml.Node | None, parent: str | None) -> Iterator[Link]:
    """Children may be a mapping, a list, or words with commas between."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _nested_links(path, item, parent)
    elif isinstance(node, yaml.MappingNode):
        for key, children in node.value:
            if not isinstance(key, yaml.ScalarNode) or not key.value.strip():
                raise UserError(f"{path}, line {key.start_mark.line + 1}: expected a label before the colon.")
            yield key.value.strip(), parent
            yield from _nested_links(path, children, key.value.strip())
    elif node is not None and node.value.strip():
        if node.start_mark.line != node.end_mark.line:
            raise UserError(f"{path}, line {node.start_mark.line + 1}: put '- ' before each label, or ':' after it.")
        if getattr(node, "style", None):  # in quotes
            yield node.value.strip(), parent
        elif node.value not in ("~", "null"):
            yield from ((word.strip(), parent) for word in node.value.split(",") if word.strip())


def _table_links(path: Path) -> Iterator[Link]:
    rows, columns = read_table(path, lambda row: len(row.cells) > 1), (0, 1)

    def titled(row: Row, titles: tuple[str, ...]) -> int | None:
        return next((row.titles().index(title) for title in titles if title in row.titles()), None)

    for index, row in enumerate(rows):
        if (child := titled(row, _CHILD_TITLES)) is not None and (parent := titled(row, _PARENT_TITLES)) is not None:
            rows, columns = rows[index + 1 :], (child, parent)
            break
    else:
        if wide := next((row for row in rows if any(row.cells[2:])), None):
            raise UserError(f"{path}, line {wide.line}: expected two columns, or a header with child and parent.")
    no_parent = {"", "-", "none", "null"} - {row.cell(columns[0]).lower() for row in rows}
    for row in rows:
        if not row.cell(columns[0]):
            raise UserError(f"{path}, line {row.line}: there is a parent but no child.")
        above = row.cell(columns[1])
        yield row.cell(columns[0]), None if above.lower() in no_parent else above


def _read_darknet(path: Path) -> WordTree:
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
    return _checked(str(path), ids, parents, names)


def read_coco_map(tree_path: Path, tree: WordTree) -> dict[str, int]:
    """The node that darknet gives to each COCO class's synset. Empty if this tree came with no such map."""
    path = tree_path.with_name(f"coco{tree_path.stem}.map")
    if not path.is_file() or tree_path.suffix.lower() in (*YAML_SUFFIXES, ".csv", ".tsv"):
        return {}
    lines = [line for _, line in read_lines(path)]
    if len(lines) != len(COCO_SYNSETS) or not all(line.isdecimal() and int(line) < len(tree) for line in lines):
        raise UserError(f"{path} should hold a node of {tree_path.name} for each of COCO's 80 classes, one a line.")
    return dict(zip(COCO_SYNSETS.values(), map(int, lines), strict=True))


def write_tree(path: Path, tree: WordTree) -> None:
    def nested(node: int) -> Any:
        children = tree.children[node]
        if any(map(tree.children.get, children)):
            return {tree.title(child): nested(child) if child in tree.children else None for child in children}
        return list(map(tree.title, children))

    suffix = path.suffix.lower()
    if suffix in YAML_SUFFIXES:
        text = yaml.safe_dump(nested(-1), sort_keys=False, allow_unicode=True, default_flow_style=False, width=10**6)
        write_text(
            path, re.sub(r"^(\s*)- (?![\"'])(.*,.*)$", _quoted_item, text.replace(": null\n", ":\n"), flags=re.M)
        )
    elif suffix == ".csv":
        parents = enumerate(tree.parents.tolist())
        links = [(tree.title(node), tree.title(parent) if parent >= 0 else "") for node, parent in parents]
        write_table(path, [("child", "parent"), *links])
    elif suffix == ".tree":
        tree = tree.reordered(tree.darknet_order())
        ids = ["_".join(node_id.split()) for node_id in tree.ids]  # darknet reads an id up to the first space
        write_text(path, "".join(f"{node_id} {parent}\n" for node_id, parent in zip(ids, tree.parents, strict=True)))
        write_text(path.with_suffix(".names"), "".join(f"{name}\n" for name in tree.names))
    else:
        raise UserError(f"{path} should end in .yaml, .csv or .tree.")


def _quoted_item(match: re.Match[str]) -> str:
    """A comma outside quotes would be read as the gap between two labels."""
    return "{}- '{}'".format(match[1], match[2].replace("'", "''"))
