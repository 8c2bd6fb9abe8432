"""From the text of a table's cells to tags. What a comma or a space means is settled for the table as a whole."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from espalier.errors import UserError

type Levels = tuple[str, ...]  # a tag below its broader tags, as in Animals|Dog. Most tags have one level
type TagList = tuple[Levels, ...]
type Cell = str | TagList  # text that may still have to be split, or tags

_QUOTED = re.compile(r"""(['"])(.*?)\1(\s*:)?""")  # a colon after it marks the key of a dict


@lru_cache(maxsize=2**16)
def plain_tag(tag: str) -> str:
    """The form in which tags are compared."""
    return " ".join(unicodedata.normalize("NFC", tag).lower().split())


def distinct_tags(tags: Iterable[str]) -> list[str]:
    """Each tag once, in its first spelling."""
    spellings: dict[str, str] = {}
    for tag in tags:
        spellings.setdefault(plain_tag(tag), tag.strip())
    return [tag for tag in spellings.values() if tag]


def bars_mark_levels(texts: Collection[str], are_keywords: bool) -> bool:
    """Whether `Animals|Dog` is a tag below a broader one, as Lightroom writes it, or bars merely separate tags."""
    roots: set[str] = set()
    descendants: set[str] = set()
    has_list_of_paths = False
    for text in texts:
        if "|" not in text:
            continue
        pieces = re.split("[,;]", text)
        paths = [_levels(plain_tag(piece)) for piece in pieces if "|" in piece]
        for root, *lower_levels in paths:
            roots.add(root)
            descendants.update(lower_levels)
        if len(paths) == len(pieces) > 1:
            has_list_of_paths = True
    is_tree = roots.isdisjoint(descendants)
    return is_tree and (are_keywords or has_list_of_paths)


def parse_cell(text: str, has_levels: bool, commas_separate: bool = False) -> Cell:
    """A cell that shows by itself where its tags end is split. Any other stays text, for `split_texts`."""
    if text[0] + text[-1] in ("[]", "{}", "()"):
        return _bracketed_tags(text)
    separators = "[;\n]" if has_levels else "[;\n|]"
    if re.search(separators, text):
        return tuple(map(_levels, re.split(separators, text)))
    if commas_separate or "|" in text:
        return tuple(map(_levels, text.split(",")))
    return text


def _levels(tag: str) -> Levels:
    return tuple(level.strip() for level in tag.split("|"))


def _bracketed_tags(text: str) -> TagList:
    """JSON, or a list, array or set as pandas saves it."""
    try:
        return tuple(tags_in_json(json.loads(text)))
    except ValueError, RecursionError:
        quoted = _QUOTED.findall(text)
    if not quoted:
        return tuple(map(_levels, text[1:-1].split(",")))
    tags = [tag for _, tag, colon in quoted if not colon]
    if not tags:
        raise UserError(f"{text[:60]} is no list of tags")
    return tuple(map(_levels, tags))


def tags_in_json(value: Any) -> list[Levels]:
    """A list of tags, or Label Studio's {"choices": [...]}, {"taxonomy": [[...]]} or labelled shapes."""
    match value:
        case str() | int() | float():
            return [_levels(str(value))]
        case list():
            return [tag for item in value for tag in tags_in_json(item)]
        case {"taxonomy": list(paths)} if all(isinstance(levels, list) for levels in paths):
            return [tuple(map(str, levels)) for levels in paths]
        case dict() if keys := [key for key in value if key.endswith(("choices", "labels"))]:
            return tags_in_json([value[key] for key in keys])
    raise UserError(f"{json.dumps(value)[:60]} is no list of tags")


def split_texts(path: Path, cells: Collection[Cell], known: Collection[str], is_single: bool) -> dict[str, list[str]]:
    """Decide, from the rest of the table, whether the commas and spaces in a text separate tags.

    Args:
        path: The table, for messages.
        cells: Its distinct cells.
        known: Plain tags that are known to exist.
        is_single: Whether the column's title, like `label`, promises one tag in a cell.

    Returns:
        The tags of each cell that is still text.
    """
    texts = [cell for cell in cells if isinstance(cell, str)]
    tag_lists = [cell for cell in cells if not isinstance(cell, str)]
    certain_tags = set(known)
    for levels in chain.from_iterable(tag_lists):
        certain_tags.update(map(plain_tag, levels))

    split_at_commas = _split_at_commas(texts, certain_tags, len(tag_lists))
    certain_tags.update(map(plain_tag, chain.from_iterable(split_at_commas.values())))
    tags_of_text = {text: [text] for text in texts} | split_at_commas
    separated_count = len(tag_lists) + len(split_at_commas)  # cells in which something else than a space separates

    doubtful = [text for text in texts if " " in text and "," not in text and plain_tag(text) not in certain_tags]
    if known and not separated_count:
        split_at_spaces = {text: text.split() for text in doubtful if certain_tags.issuperset(plain_tag(text).split())}
        tags_of_text |= split_at_spaces
        doubtful = [text for text in doubtful if text not in split_at_spaces]
    if tag_lists or is_single:
        doubtful = _made_of_common_words(doubtful, texts, certain_tags)
    if doubtful and len(doubtful) >= separated_count:
        raise UserError(
            f"{path}: is '{doubtful[0]}' one tag or several? Put ; between tags, or after each one that has a space."
        )
    return tags_of_text


def _split_at_commas(texts: list[str], certain_tags: set[str], tag_list_count: int) -> dict[str, list[str]]:
    """The texts whose commas separate tags: all, if commas are the table's habit, or else those made of its tags."""
    with_commas = [text for text in texts if "," in text and plain_tag(text) not in certain_tags]
    commas_are_usual = len(with_commas) > tag_list_count
    other_tags = certain_tags | {plain_tag(text) for text in texts if "," not in text}
    tags_of_text = {}
    for text in with_commas:
        pieces = text.split(",")
        if commas_are_usual or other_tags.issuperset(map(plain_tag, pieces)):
            tags_of_text[text] = pieces
    return tags_of_text


def _made_of_common_words(candidates: list[str], texts: list[str], certain_tags: set[str]) -> list[str]:
    """The candidates whose every word also occurs in another text. Tags do that, and the words of one name do not."""
    text_counts: Counter[str] = Counter()
    for text in set(map(plain_tag, texts)):
        text_counts.update(set(text.split()))

    def is_common(word: str) -> bool:
        return text_counts[word] > 1 or word in certain_tags

    return [text for text in candidates if all(map(is_common, plain_tag(text).split()))]
