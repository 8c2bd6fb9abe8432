"""Earlier checkpoints of tag completion."""

from typing import Any

from espalier.settings.migrations import add_missing


def migrate(content: dict[str, Any], version: int) -> None:
    """Change a checkpoint of format 2, the first that had taggers, in place."""
    header = content["espalier"]
    # It knew its tags only in lower case.
    add_missing(header["blueprint"], spellings={}, lineages={}, text_model=None, root=None)
    if not (completion := header["results"].get("completion")):  # the run stopped before that stage ended
        return
    # It added tags whatever their scores.
    add_missing(completion, thresholds={"annotation": 0.0, "completion": 0.0}, implications=None, siglip=None)
    if completion["head"]:
        add_missing(completion["head"], axes=None, names=None, leverages=None)
    for systems in completion["choices"].values():
        for choice in systems.values():
            add_missing(choice, implications=0.0)
