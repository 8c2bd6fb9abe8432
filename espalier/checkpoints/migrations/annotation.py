"""Earlier checkpoints of tag completion."""

from typing import Any

from espalier.settings.migrations import add_missing


def migrate(content: dict[str, Any], version: int) -> None:
    """Change a checkpoint of format 2, the first that had taggers, in place."""
    header = content["espalier"]
    # It knew its tags only in lower case.
    add_missing(header["blueprint"], spellings={})
    # It added tags whatever their scores. A run that stopped early has no result of the stage yet.
    if "completion" in header["results"]:
        add_missing(header["results"]["completion"], thresholds={"annotation": 0.0, "completion": 0.0})
