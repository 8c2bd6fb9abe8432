"""The parts that a box set brings, as splits that share no image."""

import os
from pathlib import Path

from espalier.errors import UserError, note
from espalier.records import Records

Parts = tuple[Records, Records | None, Records | None]  # training, validation and test images


def arrange(source: Path, train: Records | None, val: Records | None, test: Records | None) -> Parts:
    """The first part that a set has is for training. Without a labelled test part, `val` is the test."""
    named = {"train": train, "val": val, "test": test}
    parts = {name: records for name, records in named.items() if records}
    if not parts:
        raise UserError(f"{source} lists no images.")
    if len(parts) > 1 and test and not len(test.boxes.values):
        note(f"The {len(test):,} test images of {source} have no labels, so they are not used.")
        del parts["test"]
    first, *held_out = _kept_apart(source, parts).items()
    if first[0] != "train":
        note(f"{source} has no train part, so its {first[0]} part takes that place.")
    match [records for _, records in held_out]:
        case [validation, final]:
            return first[1], validation, final
        case [final]:
            return first[1], None, final
        case _:
            return first[1], None, None


def _kept_apart(source: Path, parts: dict[str, Records]) -> dict[str, Records]:
    """An image that is listed twice stays in the later split, so that no figure is of images that were learnt."""
    if len(parts) == 1:
        return parts
    paths = {name: _paths(records) for name, records in parts.items()}
    distinct: list[str] = []
    for name in parts:
        # `val: images/train` is a common way to say that there is no validation set.
        if same := next((other for other in distinct if set(paths[other]) == set(paths[name])), None):
            note(f"{source} gives the same images for {same} and {name}, so it has no {name} part of its own.")
        else:
            distinct.append(name)

    kept: dict[str, Records] = {}
    owners: dict[str, str] = {}
    for name in reversed(distinct):
        twice = [f"{path} is listed in {name} and in {owners[path]}." for path in paths[name] if path in owners]
        if twice:
            note(f"Left {len(twice):,} images out of {name}, since a later split has them. {twice[0]}", twice)
        rows = [row for row, path in enumerate(paths[name]) if path not in owners]
        kept[name] = parts[name].take(rows) if twice else parts[name]
        owners |= dict.fromkeys(paths[name], name)
    return {name: kept[name] for name in distinct if kept[name]}


def _paths(records: Records) -> list[str]:
    root = os.path.realpath(records.root)
    return [os.path.normpath(f"{root}/{os.fsdecode(name)}") for name in records.names()]
