"""What each column of a tag table means."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from espalier.errors import UserError, some_of
from espalier.io.split_words import SPLIT_OF_WORD
from espalier.io.tables import MISSING, Row

# Titles, as `Row.titles` gives them.
FILE_TITLE = re.compile(r"(source)?(file|image|img|photo|image|path|name)(file|name|path|id|url)?")
TAG_TITLE = re.compile(r"(image)?(tag|label|keyword|class|classe|category|categorie|choice)s?(name|\d*)|taxonomy")
_KEYWORD_TITLE = re.compile(r"(xp)?keywords|subject|hierarchicalsubject|tagslist|lastkeywordxmp")
_VERDICT_TITLE = re.compile(r"confidence|conf|score|prob|probability|value|present|presence|positive")
_SPLIT_TITLE = re.compile(r"split|subset|partition|isvalid")
_COUNTER_TITLE = re.compile(r"id|index|unnamed\d+|annotationid|annotator|leadtime|unlabell?ed")
_REMARK_TITLE = re.compile(
    r".*date|date.*|time|timestamp|createdat|updatedat|caption|title|description|comments?|notes?"
    r"|author|photographer|camera|source|licen[sc]e|url|width|height|size|rating"
)
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d\s.,:/+TZ-]*")

_FLAG_WORDS = {"true": True, "yes": True, "y": True, "x": True, "false": False, "no": False, "n": False}
_FLAG_NUMBERS = {1.0: True, 0.0: False, -1.0: False}


class Columns(NamedTuple):
    lists: list[int]  # each cell holds any number of tags
    singles: list[int]  # one tag a cell, as in tag1,tag2 or past the last title
    flags: list[int]  # the title is the tag, and a cell says yes or no
    verdict: int | None  # says whether the row's tag applies
    split: int | None
    unused: list[int]


@lru_cache(maxsize=256)
def flag_of(text: str) -> bool | None:
    """Whether a cell says yes or no. None if it says something else."""
    try:
        return _FLAG_NUMBERS.get(float(text.replace(",", ".")))
    except ValueError:
        return _FLAG_WORDS.get(text.lower())


def is_from_exiftool(header: Row) -> bool:
    return "sourcefile" in header.titles()


def find_columns(path: Path, header: Row, rows: list[Row], names: int) -> Columns:
    """`names` is the column of the images. Without a header, `header` has no cells."""
    width = max(len(row.cells) for row in [header, *rows])
    titles = [*header.titles(), *[""] * (width - len(header.cells))]
    values = {
        column: [row.cell(column).lower() for row in rows if row.cell(column) not in MISSING]
        for column in range(width)
        if column != names
    }
    filled = [column for column in values if values[column]]
    split = _split_column(filled, titles, values)
    others = [column for column in filled if column != split]

    lists, singles, flags = _tag_columns(path, header, titles, {column: values[column] for column in others})
    for column in lists + singles:
        is_in_every_row = len(values[column]) == len(rows)
        is_vouched_for = TAG_TITLE.fullmatch(titles[column]) or _KEYWORD_TITLE.fullmatch(titles[column])
        if is_in_every_row and not is_vouched_for and _are_numbers(values[column]):
            raise UserError(
                f"{path}: column {column + 1} holds only numbers or dates. If they are tags, give it the title "
                "'tags'. If not, give that title to the column that has them."
            )
    rest = [column for column in others if column not in {*lists, *singles, *flags}]
    verdict = None if is_from_exiftool(header) else _verdict_column(path, header, rows, names, rest)
    return Columns(lists, singles, flags, verdict, split, [column for column in rest if column != verdict])


def _verdict_column(path: Path, header: Row, rows: list[Row], names: int, candidates: list[int]) -> int | None:
    if titled := [column for column in header.titled(_VERDICT_TITLE) if column in candidates]:
        return titled[0]
    for column in candidates:
        pairs = {(row.cell(names), row.cell(column).lower()) for row in rows}
        differs_within_an_image = len(pairs) > len({name for name, _ in pairs})
        if differs_within_an_image and _are_flags([value for _, value in pairs]):
            raise UserError(
                f"{path}: does the column '{header.cell(column)}' say whether a row's tag applies? "
                "If so, call it 'present'. If not, remove it."
            )
    return None


def _split_column(filled: list[int], titles: list[str], values: dict[int, list[str]]) -> int | None:
    """Under any title, since FiftyOne keeps the split in `tags`. A lone column of 'train' may be of railways."""
    titled = [column for column in filled if _SPLIT_TITLE.fullmatch(titles[column])]
    named = [column for column in filled if len(filled) > 1 and SPLIT_OF_WORD.keys() >= set(values[column])]
    return next(iter(titled + named), None)


def _tag_columns(
    path: Path, header: Row, titles: list[str], values: dict[int, list[str]]
) -> tuple[list[int], list[int], list[int]]:
    """Lists, singles and flags, out of the columns in `values`."""
    if not any(header.cells):
        return [], list(values), []
    last_title = max(column for column, title in enumerate(header.cells) if title)
    candidates = [column for column in values if header.cell(column) and not _COUNTER_TITLE.fullmatch(titles[column])]
    flags = [column for column in candidates if _are_flags(values[column])]
    texts = [column for column in candidates if column not in flags and not FILE_TITLE.fullmatch(titles[column])]
    worded = [column for column in texts if not _are_numbers(values[column])]
    possible = [column for column in worded or texts if not _REMARK_TITLE.fullmatch(titles[column])]
    titled = _titled_as_tags(header, titles, candidates)

    if set(possible).isdisjoint(worded) and set(titled) <= set(flags) and len(flags) > bool(titled):
        return [], [], flags
    is_plain = is_from_exiftool(header) or any(titles[column] in ("tag", "tags", "keywords") for column in titled)
    has_rivals = len(set(flags) - set(titled)) > 1 or (not titled and max(len(worded), len(possible)) > 1)
    if has_rivals and not is_plain:
        others = some_of(header.cells[column] for column in worded)
        if_flags = f" If the columns of 0 and 1 are the tags, remove {others}." if flags and worded else ""
        raise UserError(
            f"{path}, line {header.line}: it is unclear which column holds the tags. Call it 'tags'.{if_flags}"
        )
    chosen = titled if titled or is_from_exiftool(header) else possible
    if candidates and not chosen:
        found = some_of(header.cells[column] for column in candidates)
        raise UserError(f"{path} has no column of tags, only {found}. If one of these holds them, call it 'tags'.")
    run_on = [column for column in values if column > last_title and last_title in chosen]
    singles = [column for column in chosen if titles[column][-1:].isdigit() or (run_on and column == last_title)]
    return [column for column in chosen if column not in singles], singles + run_on, []


def _titled_as_tags(header: Row, titles: list[str], candidates: list[int]) -> list[int]:
    keywords = [column for column in candidates if _KEYWORD_TITLE.fullmatch(titles[column])]
    if is_from_exiftool(header) or any("keywords" in titles[column] for column in keywords):
        # In photo managers, `Label` is a colour mark.
        return keywords + [column for column in candidates if titles[column] == "tags"]
    return [
        column
        for column in candidates
        if (TAG_TITLE.fullmatch(titles[column]) or titles[column] == "hierarchicalsubject")
        and not header.cell(column).lower().startswith("pred")  # FiftyOne's `predictions.label`
    ]


def _are_flags(values: list[str]) -> bool:
    """A stray value makes an odd row, not a column of another kind."""
    return sum(flag_of(value) is not None for value in values) > len(values) / 2


def _are_numbers(values: list[str]) -> bool:
    return all(map(_NUMBER_OR_DATE.fullmatch, values))
