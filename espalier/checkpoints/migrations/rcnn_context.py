"""Earlier checkpoints of R-CNN and of a rescorer alone."""

from typing import Any

from espalier.settings.migrations import add_missing


def migrate(content: dict[str, Any], version: int) -> None:
    """Change a checkpoint of format 1 or 2 in place. Its rescorers knew one detector, and saw no images."""
    header = content["espalier"]
    if header["config"]["model"]["_target_"] == "model/rescore":
        spec = header["blueprint"]
        add_missing(spec, detector_count=1, sees_images=False, ids_are_names=not spec["category_ids"])
    if rescorers := header["results"].get("rescorers"):
        add_missing(rescorers, best_without_images=rescorers["best"], fusion=None, appearance=None)
        for trial in rescorers["trials"]:
            add_missing(trial, fold_map50=trial["map50"])
            if trial["name"] == "structured":
                add_missing(trial["options"], ranking="greedy")
