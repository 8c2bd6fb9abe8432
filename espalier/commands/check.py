"""`espalier check`: read a data set as training would, and say what is in it and what is wrong with it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from espalier.checkpoints.run_folder import RunFolder
from espalier.commands.usage import print_help
from espalier.errors import NoDataError, UserError
from espalier.io.console import say
from espalier.io.findings import collecting, skippable
from espalier.io.tables import write_table
from espalier.loading.integrity import BAD, box_faults, copies, inspect_all, too_many
from espalier.records import Records, Splits
from espalier.report.page import write_report
from espalier.report.sections import Evaluation, Gallery, Section, Table
from espalier.settings.components import Config, shipped_config
from espalier.settings.composition import compose
from espalier.training.wiring import build_method, read_data
from espalier.vision.drawing import Mark, draw_marks
from espalier.vision.images import image_size, read_image

PRINTED = 30  # classes, and problems
DRAWN, SIDE = 24, 480


def main(arguments: list[str]) -> None:
    print_help(arguments, "check.yaml")
    with collecting() as found:
        config, data = _read(arguments)
        with skippable():  # the method knows whether it can place every label
            build_method(config).survey(data)

    problems = [*found.refusals, *found.problems]
    sections: list[Section] = []
    stops = bool(found.refusals)
    for splits in data.image_sets().values():
        marks, unusable = {}, []
        for split, records in splits._asdict().items():
            verdicts = list(inspect_all(records, split, decode=True))
            marks[split] = np.array([mark for mark, _ in verdicts], np.int64)
            unusable += [reason for _, reason in verdicts if reason]
        stops |= too_many(len(unusable), sum(map(len, splits)))
        problems += [*unusable, *_faults(splits, marks)]
        name = "boxes" if len(splits.train.boxes.values) else "labels"
        counts = _counts(name, splits)
        sections += [counts, _sheet(name, splits.train.take(np.flatnonzero(marks["train"] != BAD)))]
        lines = [
            f"{label:<28.28}{train:>9}{val:>9}{test:>9}" for label, train, val, test in (counts.columns, *counts.rows)
        ]
        say("\n".join(["", *_shortened(lines, PRINTED + 1)]))

    rows = [[problem] for problem in problems]
    sections.insert(0, Table(f"Problems: {len(rows):,}", ["problem"], rows))
    if found.notes:
        sections.insert(1, Table("How the data was read", ["note"], [[said] for said in found.notes]))
    with RunFolder.claimed(config["run"]["dir"], "check", "check", ["problems.csv", "report.html"]) as folder:
        write_table(folder.path / "problems.csv", [["problem"], *rows])
        write_report(folder.report, config | {"experiment": "Data check"}, Evaluation({}, [], sections), [])
    say("\n".join(["", f"Problems: {len(problems):,}", *_shortened(problems, PRINTED), f"Report: {folder.report}"]))
    if config["model"].get("tree") == "none" and "model.tree=none" not in arguments:
        say("Labels were not matched with a hierarchy. For that, add model.tree=FILE or model.tree=wordnet.")
    if stops:
        raise UserError("Training would stop at these problems.")


def _read(arguments: list[str]) -> tuple[Config, Any]:
    is_chosen = any(word.startswith(("experiment=", "data=")) for word in arguments)
    absent: list[str] = []
    unfitting: list[UserError] = []
    for words in [[]] if is_chosen else shipped_config("check")["tried"]:
        try:
            config = compose([*words, *arguments])
        except UserError as error:  # the settings may be those of another experiment
            unfitting.append(error)
            continue
        try:
            return config, read_data(config)
        except NoDataError as error:
            absent.append(str(error))
    raise UserError("\n".join(absent)) if absent else unfitting[0]


def _faults(splits: Splits, marks: dict[str, np.ndarray]) -> Iterator[str]:
    for records in splits:
        sizes = records.sizes.copy()
        for row in np.flatnonzero((sizes.min(1) <= 0) & (records.boxes.ends > records.boxes.starts)).tolist():
            sizes[row] = image_size(records.path(row)) or 0
        yield from box_faults(records, sizes)
    known = set(_tally(splits.train)) | set(_tally(splits.val))
    for record in splits.test:
        for label in sorted({*record.labels, *(box.label for box in record.boxes)} - known):
            yield f"{splits.test.root / record.file}: {label} is unknown: no training image has it."
    for split, purpose in (("val", "validation"), ("test", "test")):
        for original, copy in copies(splits.train, marks["train"], getattr(splits, split), marks[split]):
            yield f"{copy}: this {purpose} image is the same as the training image {original}."


def _tally(records: Records) -> Counter[str]:
    """Of images where they have labels, else of boxes."""
    found = records.labels.flat()[0] if len(records.labels.values) else records.box_table().classes
    return +Counter(dict(zip(records.classes, np.bincount(found).tolist(), strict=False)))


def _counts(name: str, splits: Splits) -> Table:
    tallies = list(map(_tally, splits))
    rows: list[list] = [[label, *(own[label] for own in tallies)] for label, _ in sum(tallies, Counter()).most_common()]
    return Table(f"Classes of the {name}", [name, *Splits._fields], rows)


def _sheet(name: str, records: Records) -> Gallery:
    shown = []
    for record in records.take(np.unique(np.linspace(0, len(records) - 1, min(DRAWN, len(records))).astype(int))):
        image = read_image(records.root / record.file, SIDE)
        marks = [Mark(box[1:5], box.label, [box.label + " (ignored)" * box.ignore]) for box in record.boxes]
        marks += [Mark((0, 0, *image.size), "", record.labels)] * bool(record.labels)
        drawn: Image.Image = draw_marks(image, marks)
        drawn.thumbnail((SIDE, SIDE))
        shown.append((drawn, record.file))
    return Gallery(f"Some training images, with their {name}", shown)


def _shortened(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"... and {len(lines) - most:,} more in the report"]
