"""From the text of a table's cells to tags. What a comma or a space means is settled for the table as a whole."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from espalier.errors import UserError, some_of
from espalier.io.findings import note

type Levels = tuple[str, ...]  # a tag below its broader tags, as in Animals|Dog. Most tags have one level.
type Cell = str | tuple[Levels, ...]  # text, or tags that need no splitting

_QUOTED = re.compile(r"""(['"])(.*?)\1(\s*:)?""")  # the colon marks a key


def plain_tag(tag: str) -> str:
    """The form in which tags are compared."""
    return " ".join(unicodedata.normalize("NFC", tag).lower().split())


def distinct_tags(tags: Iterable[str]) -> list[str]:
    first: dict[str, str] = {}
    for tag in tags:
        first.setdefault(plain_tag(tag), tag.strip())
    return [tag for tag in first.values() if tag]


def bars_mark_levels(texts: Collection[str], are_keywords: bool) -> bool:
    """Whether `Animals|Dog` is a tag below a broader one, as Lightroom writes it, or bars merely separate tags."""
    cells = [re.split("[,;]", text) for text in texts if "|" in text]
    paths = [_levels(plain_tag(piece)) for pieces in cells for piece in pieces if "|" in piece]
    roots = {levels[0] for levels in paths}
    is_tree = roots.isdisjoint(word for levels in paths for word in levels[1:])
    has_several_paths = any(len(pieces) > 1 and all("|" in piece for piece in pieces) for pieces in cells)
    return is_tree and (are_keywords or has_several_paths)


def parse_cell(text: str, has_levels: bool, commas_separate: bool = False) -> Cell:
    """A cell that shows by itself where its tags end is split. Any other stays text."""
    if text[0] + text[-1] in ("[]", "{}", "()"):
        return _bracketed(text)
    separators = "[;\n]" if has_levels else "[;\n|]"
    if re.search(separators, text):
        return tuple(map(_levels, re.split(separators, text)))
    if commas_separate or "|" in text:
        return tuple(map(_levels, text.split(",")))
    return text


def _levels(tag: str) -> Levels:
    return tuple(level.strip() for level in tag.split("|"))


def _bracketed(text: str) -> tuple[Levels, ...]:
    """JSON, or a list, array or set as pandas saves it."""
    try:
        return tuple(tags_in_json(json.loads(text)))
    except ValueError, RecursionError:
        quoted = _QUOTED.findall(text)
    tags = [tag for _, tag, colon in quoted if not colon] if quoted else text[1:-1].split(",")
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
    """The tags of each cell that is still text.

    `cells` are distinct, and `known` are plain tags. `is_single`: the title, like `label`, promises one tag a cell.
    """
    texts = [cell for cell in cells if isinstance(cell, str)]
    lists = [cell for cell in cells if not isinstance(cell, str)]
    certain = {*known, *(plain_tag(level) for tags in lists for levels in tags for level in levels)}
    with_commas = [text for text in texts if "," in text and plain_tag(text) not in certain]
    lone = {plain_tag(text) for text in texts if "," not in text}

    found = {text: [text] for text in texts}
    for text in with_commas:
        pieces = text.split(",")
        are_tags_elsewhere = all(tag in certain or tag in lone for tag in map(plain_tag, pieces))
        if len(with_commas) > len(lists) or are_tags_elsewhere:
            found[text] = pieces
    comma_lists = [tags for tags in found.values() if len(tags) > 1]
    certain.update(plain_tag(tag) for tags in comma_lists for tag in tags)

    spaced = [text for text in texts if "," not in text and " " in text and plain_tag(text) not in certain]
    if known and not lists and not comma_lists:
        of_known_words = {text: text.split() for text in spaced if certain.issuperset(plain_tag(text).split())}
        found |= of_known_words
        spaced = [text for text in spaced if text not in of_known_words]
    if lists or is_single:
        spaced = _recombined(spaced, texts, certain)
    if spaced and len(spaced) >= len(lists) + len(comma_lists):
        raise UserError(
            f"{path}: is '{spaced[0]}' one tag or several? Put ; between tags, or after each one that has a space."
        )
    return found


def _recombined(spaced: list[str], texts: list[str], tags: set[str]) -> list[str]:
    """The texts whose every word also comes in other company, as tags do and the words of a name do not."""
    uses = Counter(word for text in set(map(plain_tag, texts)) for word in set(text.split()))
    return [text for text in spaced if all(uses[word] > 1 or word in tags for word in plain_tag(text).split())]


def flatten_levels(tagged: dict[str, list[Levels]], known: Collection[str]) -> dict[str, list[str]]:
    """Each level becomes a tag. A word that is below two others becomes two: `Jaguar (Animals)`, `Jaguar (Cars)`."""
    parents: dict[str, set[str]] = defaultdict(set)
    for levels in {levels for tags in tagged.values() for levels in tags}:
        for parent, word in pairwise(levels):
            parents[plain_tag(word)].add(plain_tag(parent))
    if clashes := sorted(word for word, above in parents.items() if len(above) > 1):
        note(f"These tags lie below several others, and are told apart by them: {some_of(clashes)}.")

    def words(levels: Levels) -> Iterable[str]:
        yield levels[0]
        for parent, word in pairwise(levels):
            qualified = f"{word} ({parent})"
            yield qualified if len(parents[plain_tag(word)]) > 1 or plain_tag(qualified) in known else word

    def flat(tags: list[Levels]) -> list[str]:
        # Photo managers store each keyword twice: with its levels, and alone.
        placed = {plain_tag(word) for levels in tags for word in levels[1:]}
        return [
            word for levels in tags if len(levels) > 1 or plain_tag(levels[0]) not in placed for word in words(levels)
        ]

    return {name: distinct_tags(flat(tags)) for name, tags in tagged.items()}
