"""Reading `metrics.csv`, which holds the curves of a training run."""

import csv
from pathlib import Path


def read_curves(path: Path) -> list[dict[str, float]]:
    """The rows of a `metrics.csv`, without their empty cells."""
    if not path.exists():
        return []
    whole_lines = path.read_text().rpartition("\n")[0]  # a kill may have cut the last one
    rows = csv.DictReader(whole_lines.splitlines())
    return [{key: float(value) for key, value in row.items() if value} for row in rows]
