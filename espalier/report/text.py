"""Results as text for the console."""

from collections.abc import Sequence

from espalier.report.sections import Evaluation, Table

MOST_PRINTED = 30  # lines of a table or a list. The report has all of them
WIDEST_CELL = 40


def summary_lines(evaluation: Evaluation) -> list[str]:
    """The main tables, the advice, the headline metrics and their caveats."""
    lines = []
    for section in evaluation.sections:
        if isinstance(section, Table) and section.is_main:
            lines += ["", *table_lines(section)]
    if evaluation.advice:
        lines += ["", *(f"- {sentence}" for sentence in evaluation.advice)]
    if lines:
        lines.append("")
    lines += [f"{key:<23} {value:.3f}" for key, value in evaluation.headline()]
    return lines + [caveat.text for caveat in evaluation.caveats]


def table_lines(table: Table) -> list[str]:
    """Its title, and its columns lined up: the first on the left, and the others on the right."""
    rows = [[_printable(cell_text(value)) for value in row] for row in (table.columns, *table.rows)]
    first_width, *widths = (max(map(len, column)) for column in zip(*rows[: MOST_PRINTED + 1], strict=True))
    header, *lines = (
        "  ".join([first.ljust(first_width), *map(str.rjust, others, widths, strict=True)]).rstrip()
        for first, *others in rows
    )
    return [table.title, header, *shortened(lines)]


def shortened(lines: Sequence[str]) -> list[str]:
    if len(lines) <= MOST_PRINTED:
        return list(lines)
    return [*lines[:MOST_PRINTED], f"... and {len(lines) - MOST_PRINTED:,} more in the report"]


def cell_text(value: str | int | float) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _printable(text: str) -> str:
    """Without the codes that would steer a terminal. A long text loses its middle, since paths differ at their ends."""
    text = "".join(character if character.isprintable() else " " for character in text)
    if len(text) <= WIDEST_CELL:
        return text
    kept = (WIDEST_CELL - 3) // 2
    return f"{text[:kept]}...{text[-kept:]}"
