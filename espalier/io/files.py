"""Reading users' text files, and writing ours so that a crash never leaves half of one."""

import codecs
import io
import json
import mmap
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

import yaml

from espalier.errors import UserError

MAX_NESTING = 130  # of YAML and XML: a tree of the greatest depth, with a list and a mapping at each level

_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding=["']([\w.-]+)""")


def read_head(path: Path, length: int = 1024) -> bytes:
    """The start of a file, to tell its format by. Empty if it cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(length)
    except OSError:
        return b""


def contains_words(path: Path, *words: str) -> bool:
    """Whether a file holds all these words. This tells the format of a large file much sooner than parsing it."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return all(content.find(word.encode()) >= 0 for word in words)
    except OSError, ValueError:  # an empty file cannot be mapped
        return False


def read_text(path: Path) -> str:
    """A UTF-8 file, without its byte order mark. Like all readers here, it raises a `UserError` if it fails."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number for messages."""
    lines = enumerate(read_text(path).split("\n"), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], object] | None = None) -> Any:
    """The content of a JSON file. `object_hook` is that of `json.loads`."""
    try:
        return json.loads(read_text(path), object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    except RecursionError as error:
        raise UserError(f"{path} is nested too deeply to be a data file.") from error


def read_yaml(path: Path) -> Any:
    """A YAML file as dicts, lists and strings, or None if it is empty. See `read_yaml_nodes`."""
    root = read_yaml_nodes(path)
    return None if root is None else _yaml_value(root, path)


def read_yaml_nodes(path: Path) -> yaml.Node | None:
    """A YAML file as nodes, which know their lines. Every value stays text, so a class `no` or `007` keeps its name."""
    text = read_text(path)
    try:
        _check_yaml_size(text, path)
        return yaml.compose(text, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else str(path)
        problem = getattr(error, "problem", None) or "it has an odd character"
        advice = " Indent with spaces, not tabs." if "\t" in text else ""
        raise UserError(f"{place} is not valid YAML: {problem}.{advice}") from error


def _check_yaml_size(text: str, path: Path) -> None:
    """Refuse YAML that would exhaust the stack or the memory when it is built."""
    depth = 0
    for event in yaml.parse(text, yaml.CBaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
            _check_nesting(depth, path)
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, yaml.AliasEvent):  # a few of them can stand for billions of values
            raise UserError(f"{path} uses the alias *{event.anchor}. Write it out, or put it in quotes.")


def _yaml_value(node: yaml.Node, path: Path) -> object:
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if isinstance(node, yaml.SequenceNode):
        return [_yaml_value(child, path) for child in node.value]
    mapping: dict[str, object] = {}
    for key_node, value_node in node.value:
        key = str(_yaml_value(key_node, path))
        value = _yaml_value(value_node, path)
        if key in mapping and mapping[key] != value:
            raise UserError(f"{path}, line {key_node.start_mark.line + 1}: {key} is given twice. Keep one.")
        mapping[key] = value
    return mapping


def read_xml_tree(path: Path, most_bytes: int) -> ElementTree.Element:
    """The root of an XML file. A file of more than `most_bytes` is refused."""
    try:
        if path.stat().st_size > most_bytes:
            raise UserError(f"{path} is larger than {most_bytes:,} bytes: too large for this kind of XML file.")
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error

    # The parser knows no encoding of several bytes but Unicode's, so it is given text.
    encoding = _xml_encoding(content)
    try:
        text = content.decode(encoding).lstrip("\ufeff \t\r\n")
        return _parse_xml(text, path)
    except (UnicodeError, LookupError) as error:
        raise UserError(f"{path} is not {encoding} text. Save it as UTF-8, or declare its encoding.") from error
    except ElementTree.ParseError as error:
        raise UserError(f"{path} is not valid XML: {error}.") from error


def _xml_encoding(content: bytes) -> str:
    if declared := _DECLARED_ENCODING.match(content):
        return declared[1].decode()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "UTF-16"
    return "UTF-8"


def _parse_xml(text: str, path: Path) -> ElementTree.Element:
    events = ElementTree.iterparse(io.StringIO(text), ("start", "end"))
    depth = 0
    for event, _ in events:
        if event == "start":
            depth += 1
            _check_nesting(depth, path)
        else:
            depth -= 1
    return events.root  # type: ignore[attr-defined]


def _check_nesting(depth: int, path: Path) -> None:
    if depth > MAX_NESTING:
        raise UserError(f"{path} is nested more than {MAX_NESTING} deep.")


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block ends without an error.

    Args:
        path: The temporary file lies beside it, because a rename is atomic only within one disk.
        durable: Whether to wait until the disk has the data. A file that can be made again need not.
    """
    staged = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _writing(staged) as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        staged.replace(path)
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # PyTorch raises its own on top
        if not isinstance(cause, OSError):
            raise
        raise UserError(f"Cannot write {path}: {cause.strerror or cause}. Any earlier version is intact.") from error
    finally:
        with suppress(OSError):
            staged.unlink()


@contextmanager
def _writing(path: Path) -> Iterator[BinaryIO]:
    """Like `open`. But closing writes what is buffered, and on a full disk that must not hide an earlier error."""
    file = path.open("wb")
    try:
        yield file
    except BaseException:
        with suppress(OSError):
            file.close()
        raise
    file.close()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def writing_json_list(path: Path, indent: int | None = None) -> Iterator[Callable[[object], None]]:
    """A function that appends an item to a JSON list. The file appears when the list is whole."""
    with replacing(path) as file:
        separator = "\n"

        def append(item: object) -> None:
            nonlocal separator
            text = json.dumps(item, indent=indent, ensure_ascii=False, allow_nan=False)
            file.write(f"{separator}{text}".encode(errors="backslashreplace"))
            separator = ",\n"

        file.write(b"[")
        yield append
        file.write(b"\n]\n")
