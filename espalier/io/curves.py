"""Reading `metrics.csv`, which holds the curves of a training run."""

import csv
from pathlib import Path


def read_curves(path: Path) -> list[dict[str, float]]:
    """The rows of a `metrics.csv`, without their empty cells."""
    if not path.exists():
        return []
    whole_lines = path.read_text(encoding="utf-8").rpartition("\n")[0]  # a killed run may have left half a line
    return [_as_numbers(row) for row in csv.DictReader(whole_lines.splitlines())]


def _as_numbers(row: dict[str, str]) -> dict[str, float]:
    return {key: float(cell) for key, cell in row.items() if cell}
