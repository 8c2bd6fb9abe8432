"""Earlier checkpoints of tag completion."""

from typing import Any

from espalier.settings.migrations import add_missing


def migrate(content: dict[str, Any], version: int) -> None:
    """A tagger of format 2 knew its tags only in lower case, and added them whatever their scores."""
    header = content["espalier"]
    add_missing(header["blueprint"], spellings={})
    if "completion" in header["results"]:
        add_missing(header["results"]["completion"], thresholds={"annotation": 0.0, "completion": 0.0})
