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


def head_of(path: Path, length: int = 1024) -> bytes:
    """The start of a file, to tell its format by. Empty if it cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(length)
    except OSError:
        return b""


def mentions(path: Path, *words: str) -> bool:
    """Whether a file holds all these words. This tells the format of a large file much sooner than parsing it."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return all(content.find(word.encode()) >= 0 for word in words)
    except OSError, ValueError:  # an empty file cannot be mapped
        return False


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that hold something, stripped, each with its number for messages."""
    lines = enumerate(read_text(path).split("\n"), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def read_json(path: Path, **options: Any) -> Any:
    try:
        return json.loads(read_text(path), **options)
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    except RecursionError as error:
        raise UserError(f"{path} is nested too deeply to be a data file.") from error


def read_yaml_nodes(path: Path) -> yaml.Node | None:
    """Every value stays text, so that a class called `no` or `007` keeps its name."""
    text, depth = read_text(path), 0
    try:
        for event in yaml.parse(text, yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise UserError(f"{path} is nested more than {MAX_NESTING} deep.")
            if isinstance(event, yaml.AliasEvent):  # a few of them can stand for billions of values
                raise UserError(f"{path} uses the alias *{event.anchor}. Write it out, or put it in quotes.")
        return yaml.compose(text, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place, problem = (
            f", line {mark.line + 1}" if mark else "",
            getattr(error, "problem", None) or "it has an odd character",
        )
        cure = " Indent with spaces, not tabs." if "\t" in text else ""
        raise UserError(f"{path}{place} is not valid YAML: {problem}.{cure}") from error


def read_yaml(path: Path) -> Any:
    def plain(node: Any) -> Any:
        if not isinstance(node, yaml.MappingNode):
            return list(map(plain, node.value)) if isinstance(node, yaml.SequenceNode) else node and node.value
        mapping: dict[str, Any] = {}
        for key, child in node.value:
            name, value = str(plain(key)), plain(child)
            if mapping.setdefault(name, value) != value:
                raise UserError(f"{path}, line {key.start_mark.line + 1}: {name} is given twice. Keep one.")
        return mapping

    return plain(read_yaml_nodes(path))


def read_xml_tree(path: Path, most_bytes: int) -> ElementTree.Element:
    try:
        if path.stat().st_size > most_bytes:
            raise UserError(f"{path} is larger than {most_bytes:,} bytes: too large for this kind of XML file.")
        content = path.read_bytes()
        # The parser knows no encoding of several bytes but Unicode's, so it is given text.
        declared = _DECLARED_ENCODING.match(content)
        unicode_form = "UTF-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "UTF-8"
        encoding = declared[1].decode() if declared else unicode_form
        events = ElementTree.iterparse(io.StringIO(content.decode(encoding).lstrip("\ufeff \t\r\n")), ("start", "end"))
        depth = 0
        for event, _ in events:
            depth += 1 if event == "start" else -1
            if depth > MAX_NESTING:
                raise UserError(f"{path} is nested more than {MAX_NESTING} deep.")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (UnicodeError, LookupError) as error:
        raise UserError(f"{path} is not {encoding} text. Save it as UTF-8, or declare its encoding.") from error
    except ElementTree.ParseError as error:
        raise UserError(f"{path} is not valid XML: {error}.") from error
    return events.root  # type: ignore[attr-defined]


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that becomes `path` once it is whole. It is staged beside it: a rename is atomic only on one disk.

    A file that can be made again need not be `durable`, which saves waiting for the disk.
    """
    staged = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged.open("wb") as file:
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


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, content: Any) -> None:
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
