"""Hierarchy files: nested YAML, a child,parent table, and darknet's `.tree` with `.names` and `coco9k.map` beside it.

In the first two, a node whose id differs from its name is written `dog <n02084071>`.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from espalier.errors import UserError
from espalier.io.files import read_lines, read_yaml_nodes, write_text
from espalier.io.tables import Row, read_table, write_table
from yolo9000.hierarchy.synsets import COCO_SYNSETS
from yolo9000.wordtree import WordTree, plain_name

YAML_SUFFIXES = (".yaml", ".yml")
TABLE_SUFFIXES = (".csv", ".tsv")
_CHILD_TITLES = ("child", "label", "class", "name", "category", "node")
_PARENT_TITLES = ("parent", "supercategory", "superclass")
_NO_PARENT = {"", "-", "none", "null"}  # what people write in a table beside a root
Link = tuple[str, str | None]  # a node and its parent, as they are written


class _Entry(NamedTuple):
    id: str
    name: str
    parent: str | None


def read_tree(path: Path) -> WordTree:
    """The suffix tells the format. A `.txt` is darknet's if some line ends in a root's -1, and else a table."""
    suffix = path.suffix.lower()
    if suffix in YAML_SUFFIXES:
        return tree_from_links(_nested_links(path, read_yaml_nodes(path), None), str(path))
    is_text_table = suffix == ".txt" and not any(line.endswith(" -1") for _, line in read_lines(path))
    if suffix in TABLE_SUFFIXES or is_text_table:
        return tree_from_links(_table_links(path), str(path))
    return _read_darknet(path)


def read_name_list(path: Path) -> list[str] | None:
    """The names in a file that has one on each line, or all on its only line. None if it holds a hierarchy."""
    suffix = path.suffix.lower()
    if suffix not in (".names", ".txt", *TABLE_SUFFIXES):
        return None
    rows = [re.split(r"[,;\t]", line) for _, line in read_lines(path) if not line.startswith("#")]
    rows = [cells for row in rows if (cells := [name for cell in row if (name := cell.strip(' "'))])]
    if any(row[-1].endswith(" -1") for row in rows):
        return None
    if len(rows) == 1 and (suffix not in TABLE_SUFFIXES or len(rows[0]) != 2):
        return rows[0]
    if suffix != ".names" and any(len(row) > 1 for row in rows):
        return None
    names = [row[0] for row in rows]  # ImageNet's lists have synonyms after a comma
    has_header = bool(names) and names[0].lower() in (*_CHILD_TITLES, "classes", "labels", "names")
    return names[has_header:]


def tree_from_links(links: Iterable[Link], origin: str) -> WordTree:
    """A parent that is nobody's child is a root. Letter case does not tell nodes apart. Messages name `origin`."""
    entries: dict[str, _Entry] = {}
    for text, parent in links:
        key = _key(text)
        if key in entries:
            places = " and ".join(f"under {name}" if name else "as a root" for name in (entries[key].parent, parent))
            raise UserError(f"{origin}: {text} appears twice, {places}. A label has one place in a tree.")
        entries[key] = _Entry(*_id_and_name(text), parent)
    for entry in list(entries.values()):
        if entry.parent:
            entries.setdefault(_key(entry.parent), _Entry(*_id_and_name(entry.parent), None))

    node_of_key = {key: node for node, key in enumerate(entries)}
    ids = [entry.id for entry in entries.values()]
    parents = [node_of_key[_key(entry.parent)] if entry.parent else -1 for entry in entries.values()]
    names = [entry.name for entry in entries.values()]
    return _checked_tree(origin, ids, parents, names)


def _key(text: str) -> str:
    node_id, _ = _id_and_name(text)
    return plain_name(node_id)


def _id_and_name(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.*\S) <([^<>]+)>", text)
    return (match[2], match[1]) if match else (text, text)


def _checked_tree(origin: str, ids: list[str], parents: list[int], names: list[str]) -> WordTree:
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
    rows = read_table(path, lambda row: len(row.cells) > 1)
    rows, child_column, parent_column = _find_columns(path, rows)
    no_parent = _NO_PARENT - {row.cell(child_column).lower() for row in rows}  # a class may be called "none"
    for row in rows:
        child = row.cell(child_column)
        parent = row.cell(parent_column)
        if not child:
            raise UserError(f"{path}, line {row.line}: there is a parent but no child.")
        yield child, None if parent.lower() in no_parent else parent


def _find_columns(path: Path, rows: list[Row]) -> tuple[list[Row], int, int]:
    """The rows below the header, and the columns of child and parent. Without a header they are the only two."""
    for index, row in enumerate(rows):
        child_column = _titled_column(row, _CHILD_TITLES)
        parent_column = _titled_column(row, _PARENT_TITLES)
        if child_column is not None and parent_column is not None:
            return rows[index + 1 :], child_column, parent_column
    for row in rows:
        if any(row.cells[2:]):
            raise UserError(f"{path}, line {row.line}: expected two columns, or a header with child and parent.")
    return rows, 0, 1


def _titled_column(row: Row, titles: tuple[str, ...]) -> int | None:
    row_titles = row.titles()
    return next((row_titles.index(title) for title in titles if title in row_titles), None)


def _read_darknet(path: Path) -> WordTree:
    """Each line is `id parent`. The parent is a node's place in the file, from 0, or -1 for a root."""
    ids: list[str] = []
    parents: list[int] = []
    for number, line in read_lines(path):
        if not (match := re.fullmatch(r"(.*[^\s,;])[\s,;]+(-?\d+)", line)):
            raise UserError(f"{path}, line {number}: expected a label and its parent's index, such as 'dog 0'.")
        ids.append(match[1])
        parents.append(int(match[2]))
    names_file = path.with_suffix(".names")
    names = [line for _, line in read_lines(names_file)] if names_file.is_file() else ids
    if len(names) != len(ids):
        raise UserError(f"{names_file} has {len(names)} names, but {path} has {len(ids)} nodes.")
    return _checked_tree(str(path), ids, parents, names)


def read_coco_map(tree_path: Path, tree: WordTree) -> dict[str, int]:
    """The node that darknet gives to each COCO class's synset. Empty if this tree came with no such map."""
    path = tree_path.with_name(f"coco{tree_path.stem}.map")
    if not path.is_file() or tree_path.suffix.lower() in (*YAML_SUFFIXES, *TABLE_SUFFIXES):
        return {}
    lines = [line for _, line in read_lines(path)]
    if len(lines) != len(COCO_SYNSETS) or not all(line.isdecimal() and int(line) < len(tree) for line in lines):
        raise UserError(f"{path} should hold a node of {tree_path.name} for each of COCO's 80 classes, one a line.")
    return dict(zip(COCO_SYNSETS.values(), map(int, lines), strict=True))


def write_tree(path: Path, tree: WordTree) -> None:
    """The suffix tells the format. A `.tree` gets a `.names` file beside it."""
    suffix = path.suffix.lower()
    if suffix in YAML_SUFFIXES:
        _write_yaml(path, tree)
    elif suffix == ".csv":
        _write_table(path, tree)
    elif suffix == ".tree":
        _write_darknet(path, tree)
    else:
        raise UserError(f"{path} should end in .yaml, .csv or .tree.")


def write_names(path: Path, tree: WordTree) -> None:
    write_text(path, "".join(f"{name}\n" for name in tree.names))


def _write_yaml(path: Path, tree: WordTree) -> None:
    def below(node: int) -> list[str] | dict[str, object] | None:
        """Children that are all leaves make a list."""
        if node not in tree.children:
            return None
        children = tree.children[node]
        if any(child in tree.children for child in children):
            return {tree.title(child): below(child) for child in children}
        return [tree.title(child) for child in children]

    text = yaml.safe_dump(below(-1), sort_keys=False, allow_unicode=True, default_flow_style=False, width=10**6)
    text = text.replace(": null\n", ":\n")
    # A comma outside quotes would be read as the gap between two labels.
    bare_item_with_comma = re.compile(r"^(\s*)- (?![\"'])(.*,.*)$", re.MULTILINE)
    write_text(path, bare_item_with_comma.sub(_quoted_item, text))


def _quoted_item(match: re.Match[str]) -> str:
    indent, label = match.groups()
    escaped = label.replace("'", "''")
    return f"{indent}- '{escaped}'"


def _write_table(path: Path, tree: WordTree) -> None:
    rows = [("child", "parent")]
    for node, parent in enumerate(tree.parents.tolist()):
        rows.append((tree.title(node), tree.title(parent) if parent >= 0 else ""))
    write_table(path, rows)


def _write_darknet(path: Path, tree: WordTree) -> None:
    tree = tree.reordered(tree.darknet_order())
    ids = ["_".join(node_id.split()) for node_id in tree.ids]  # darknet reads an id up to the first space
    write_text(path, "".join(f"{node_id} {parent}\n" for node_id, parent in zip(ids, tree.parents, strict=True)))
    write_names(path.with_suffix(".names"), tree)
