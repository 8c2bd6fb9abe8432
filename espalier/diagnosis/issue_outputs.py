"""Label issues and near-duplicates as galleries, and as the rows of `label_issues.csv`."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from PIL import Image

from espalier.diagnosis.label_issues import IssueKind, LabelIssue
from espalier.diagnosis.near_duplicates import NearDuplicate
from espalier.diagnosis.pictures import BOX_LEGEND, CLOSE_UP_SIDE, close_up, thumbnail
from espalier.records import Box
from espalier.report.sections import Gallery, Row, Table
from espalier.vision.drawing import CaptionedBox

SHOWN = 24  # of each kind
LIKELY = 0.5
COLUMNS = (
    *("image", "kind", "score", "split", "label", "suggestion"),
    *("x1", "y1", "x2", "y2", "suggested_x1", "suggested_y1", "suggested_x2", "suggested_y2"),
)
TITLES: dict[IssueKind, str] = {
    "missing_box": "Objects that may lack a box",
    "wrong_class": "Labels that may have the wrong class",
    "poor_box": "Boxes that may be badly placed",
    "missing_tag": "Tags that may be missing",
    "wrong_tag": "Tags that may be wrong",
}


def issue_rows(
    issues: Sequence[LabelIssue], duplicates: Sequence[NearDuplicate], split_of: Mapping[str, str]
) -> Iterator[Row]:
    """With a header. For a missing box, the suggested corners stand in both places."""
    yield COLUMNS
    for issue in issues:
        path = os.path.abspath(issue.records.path(issue.row))
        names = [_name(issue.label), _name(issue.suggestion)]
        corners = [*_corners(issue.label or issue.suggestion), *_corners(issue.suggestion)]
        yield [path, issue.kind, round(issue.score, 4), split_of.get(path, ""), *names, *corners]
    for pair in duplicates:
        cells: Row = [str(pair.path), "near_duplicate", round(pair.similarity, 4), pair.split, "", str(pair.original)]
        yield [*cells, *[""] * (len(COLUMNS) - len(cells))]


def issue_table(issues: Sequence[LabelIssue]) -> Table:
    listed = Counter(issue.kind for issue in issues)
    likely = Counter(issue.kind for issue in issues if issue.score >= LIKELY)
    rows: list[Row] = [[kind, likely[kind], listed[kind]] for kind in TITLES if listed[kind]]
    note = "label_issues.csv lists them from the highest score down. Review from the top, until few are real."
    return Table(f"Label issues: {len(issues):,}", ["kind", f"score from {LIKELY}", "all"], rows, note, is_main=True)


def issue_galleries(issues: Sequence[LabelIssue]) -> list[Gallery]:
    """The first of each kind."""
    galleries = []
    for kind, title in TITLES.items():
        if shown := [issue for issue in issues if issue.kind == kind][:SHOWN]:
            note = BOX_LEGEND if isinstance(shown[0].suggestion, Box) else ""
            galleries.append(Gallery(title, [(_draw(issue), _caption(issue)) for issue in shown], "small", note))
    return galleries


def duplicate_gallery(duplicates: Sequence[NearDuplicate]) -> Gallery:
    def side_by_side(pair: NearDuplicate) -> Image.Image:
        canvas = Image.new("RGB", (2 * CLOSE_UP_SIDE, CLOSE_UP_SIDE), "white")
        canvas.paste(thumbnail(pair.path))
        canvas.paste(thumbnail(pair.original), (CLOSE_UP_SIDE, 0))
        return canvas

    images = [(side_by_side(pair), f"{pair.path.name} and {pair.original.name}") for pair in duplicates[:SHOWN]]
    note = "A model that has seen one of a pair finds the other too easy, so its metrics come out too high."
    return Gallery(f"Near-duplicates in different splits: {len(duplicates):,}", images, note=note)


def _draw(issue: LabelIssue) -> Image.Image:
    if not isinstance(issue.suggestion, Box):
        return thumbnail(issue.records.path(issue.row))
    marks = [CaptionedBox(issue.suggestion[1:5], issue.suggestion.label, [issue.suggestion.label])]
    for box in issue.records[issue.row].boxes:
        is_subject = isinstance(issue.label, Box) and box[:5] == issue.label[:5]
        marks.append(CaptionedBox(box[1:5], box.label, [box.label] if is_subject else [], is_dashed=True))
    return close_up(issue.records, issue.row, marks, sorted(issue.records.classes))


def _caption(issue: LabelIssue) -> str:
    text = _name(issue.label or issue.suggestion)
    if issue.kind == "wrong_class":
        text = f"labelled {text}, but looks like {_name(issue.suggestion)}"
    return f"{issue.score:.2f}: {text}\n{issue.records.path(issue.row).name}"


def _name(label: Box | str | None) -> str:
    return label.label if isinstance(label, Box) else label or ""


def _corners(label: Box | str | None) -> list[str | float]:
    return [round(value, 1) for value in label[1:5]] if isinstance(label, Box) else [""] * 4
