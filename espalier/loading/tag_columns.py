"""What each column of a tag table means."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from espalier.errors import UserError, some_of
from espalier.io.split_words import SPLIT_OF_WORD
from espalier.io.tables import MISSING, Row

# These match titles as `Row.titles` gives them: in lower case, and without spaces or punctuation.
FILE_TITLE = re.compile(r"(source)?(file|image|img|photo|picture|path|name)(file|name|path|id|url)?")
TAG_TITLE = re.compile(r"(image)?(tag|label|keyword|class|classe|category|categorie|choice)s?(name|\d*)|taxonomy")
_KEYWORD_TITLE = re.compile(r"(xp)?keywords|subject|hierarchicalsubject|tagslist|lastkeywordxmp")
_PRESENCE_TITLE = re.compile(r"confidence|conf|score|prob|probability|value|present|presence|positive")
_SPLIT_TITLE = re.compile(r"split|subset|partition|isvalid")
_COUNTER_TITLE = re.compile(r"id|index|unnamed\d+|annotationid|annotator|leadtime|unlabell?ed")
_REMARK_TITLE = re.compile(
    r".*date|date.*|time|timestamp|createdat|updatedat|caption|title|description|comments?|notes?"
    r"|author|photographer|camera|source|licen[sc]e|url|width|height|size|rating"
)
_CLEAR_TITLES = ("tag", "tags", "keywords")  # such a column wins over any other
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d\s.,:/+TZ-]*")

_FLAG_WORDS = {"true": True, "yes": True, "y": True, "x": True, "false": False, "no": False, "n": False}
_FLAG_NUMBERS = {1.0: True, 0.0: False, -1.0: False}


type ColumnValues = dict[int, list[str]]  # the cells of each column that are not empty, in lower case


class Columns(NamedTuple):
    """The role of each column."""

    lists: list[int]  # a cell holds any number of tags
    singles: list[int]  # a cell holds one tag, as under tag1,tag2 or past the last title
    flags: list[int]  # the title is the tag, and a cell says yes or no
    presence: int | None  # says whether the row's tag applies
    split: int | None
    unused: list[int]

    def denies(self, row: Row) -> bool:
        """Whether the row says that its tag does not apply."""
        return self.presence is not None and flag_of(row.cell(self.presence)) is False


class _TagColumns(NamedTuple):
    lists: list[int]
    singles: list[int]
    flags: list[int]


@lru_cache(maxsize=256)
def flag_of(text: str) -> bool | None:
    """Whether a cell says yes or no. None if it says something else."""
    try:
        return _FLAG_NUMBERS.get(float(text.replace(",", ".")))
    except ValueError:
        return _FLAG_WORDS.get(text.lower())


def is_from_exiftool(header: Row) -> bool:
    return "sourcefile" in header.titles()


def find_columns(path: Path, header: Row, rows: list[Row], name_column: int) -> Columns:
    """Tell the role of each column from its title and its cells, or refuse a table that has two readings.

    Args:
        path: The table, for messages.
        header: Has no cells if the table has no header.
        rows: Those below the header.
        name_column: The column that names the images.
    """
    width = max(len(row.cells) for row in [header, *rows])
    titles = header.titles() + [""] * (width - len(header.cells))
    values: ColumnValues = {}
    for column in range(width):
        cells = [row.cell(column).lower() for row in rows if row.cell(column) not in MISSING]
        if cells and column != name_column:
            values[column] = cells

    split = _split_column(titles, values)
    if split is not None:
        del values[split]
    lists, singles, flags = _tag_columns(path, header, titles, values)
    for column in lists + singles:
        is_in_every_row = len(values[column]) == len(rows)
        has_tag_title = TAG_TITLE.fullmatch(titles[column]) or _KEYWORD_TITLE.fullmatch(titles[column])
        if is_in_every_row and not has_tag_title and _are_numbers(values[column]):
            raise UserError(
                f"{path}: column {column + 1} holds only numbers or dates. If they are tags, give it the title "
                "'tags'. If not, give that title to the column that has them."
            )

    tag_columns = {*lists, *singles, *flags}
    remaining = [column for column in values if column not in tag_columns]
    presence = _presence_column(path, header, rows, name_column, remaining)
    unused = [column for column in remaining if column != presence]
    return Columns(lists, singles, flags, presence, split, unused)


def _presence_column(path: Path, header: Row, rows: list[Row], name_column: int, candidates: list[int]) -> int | None:
    if is_from_exiftool(header):
        return None
    for column in header.titled(_PRESENCE_TITLE):
        if column in candidates:
            return column
    image_count = len({row.cell(name_column) for row in rows})
    for column in candidates:
        pairs = {(row.cell(name_column), row.cell(column).lower()) for row in rows}
        differs_within_an_image = len(pairs) > image_count
        if differs_within_an_image and _are_flags([value for _, value in pairs]):
            raise UserError(
                f"{path}: does the column '{header.cell(column)}' say whether a row's tag applies? "
                "If so, call it 'present'. If not, remove it."
            )
    return None


def _split_column(titles: list[str], values: ColumnValues) -> int | None:
    for column in values:
        if _SPLIT_TITLE.fullmatch(titles[column]):
            return column
    if len(values) == 1:  # if the only column says 'train', these may be photos of railways
        return None
    for column, cells in values.items():  # under any title, since FiftyOne keeps the split in `tags`
        if all(cell in SPLIT_OF_WORD for cell in cells):
            return column
    return None


def _tag_columns(path: Path, header: Row, titles: list[str], values: ColumnValues) -> _TagColumns:
    """Those of the columns in `values` that hold tags."""
    if not any(header.cells):
        return _TagColumns(lists=[], singles=list(values), flags=[])

    candidates = [column for column in values if header.cell(column) and not _COUNTER_TITLE.fullmatch(titles[column])]
    titled = _titled_as_tags(header, titles, candidates)
    flags = [column for column in candidates if _are_flags(values[column])]
    texts = [column for column in candidates if column not in flags and not FILE_TITLE.fullmatch(titles[column])]
    worded = [column for column in texts if not _are_numbers(values[column])]
    plausible = [column for column in worded or texts if not _REMARK_TITLE.fullmatch(titles[column])]

    # A lone column of 0 and 1 under a title such as `label` holds the tags "0" and "1".
    fewest_flags = 2 if titled else 1
    has_only_flags = set(plausible).isdisjoint(worded) and set(titled) <= set(flags)
    if has_only_flags and len(flags) >= fewest_flags:
        return _TagColumns(lists=[], singles=[], flags=flags)

    has_clear_title = is_from_exiftool(header) or any(titles[column] in _CLEAR_TITLES for column in titled)
    has_rival_flags = len(set(flags) - set(titled)) > 1
    has_rival_texts = not titled and max(len(worded), len(plausible)) > 1
    if (has_rival_flags or has_rival_texts) and not has_clear_title:
        message = f"{path}, line {header.line}: it is unclear which column holds the tags. Call it 'tags'."
        if flags and worded:
            rivals = some_of(header.cells[column] for column in worded)
            message += f" If the columns of 0 and 1 are the tags, remove {rivals}."
        raise UserError(message)

    chosen = titled if titled or is_from_exiftool(header) else plausible
    if candidates and not chosen:
        listed = some_of(header.cells[column] for column in candidates)
        raise UserError(f"{path} has no column of tags, only {listed}. If one of these holds them, call it 'tags'.")
    return _lists_and_singles(header, titles, chosen, values)


def _lists_and_singles(header: Row, titles: list[str], chosen: list[int], values: ColumnValues) -> _TagColumns:
    """A column has one tag in a cell if its title is numbered, or if the tags run on past the last title."""
    last_titled = max(column for column, title in enumerate(header.cells) if title)
    overflow = [column for column in values if column > last_titled] if last_titled in chosen else []
    lists = []
    singles = []
    for column in chosen:
        is_numbered = titles[column][-1:].isdigit()
        if is_numbered or (overflow and column == last_titled):
            singles.append(column)
        else:
            lists.append(column)
    return _TagColumns(lists, singles + overflow, flags=[])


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
