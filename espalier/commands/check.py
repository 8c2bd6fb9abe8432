"""`espalier check`: read a data set as training would, and say what is in it and what is wrong with it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from espalier.checkpoints.run_folder import RunFolder
from espalier.commands.usage import print_help
from espalier.errors import NoDataError, UserError
from espalier.io.console import say
from espalier.io.findings import collecting, skippable
from espalier.io.tables import write_table
from espalier.loading.data_problems import box_problems, copied_images, image_sizes, unknown_classes
from espalier.loading.identities import Identified
from espalier.loading.integrity import BAD, inspect_all, too_many
from espalier.records import Record, Records, Splits
from espalier.report.page import write_report
from espalier.report.sections import Evaluation, Gallery, Section, Table
from espalier.settings.components import Config
from espalier.settings.composition import compose
from espalier.settings.defaults import checked_experiments
from espalier.training.datamodule import DataModule
from espalier.training.wiring import build_method, read_data
from espalier.vision.drawing import CaptionedBox, draw_boxes
from espalier.vision.images import read_image

MAX_PRINTED = 30  # classes, and problems. The report has all of them
MAX_DRAWN = 24  # images of each set
DRAWING_SIDE = 480


class SetCheck(NamedTuple):
    """What looking at the images of one data set showed."""

    problems: list[str]
    stops_training: bool
    class_counts: Table
    examples: Gallery


def main(arguments: list[str]) -> None:
    print_help(arguments, "check.yaml")
    with collecting() as findings:
        config, data = _read_data(arguments)
        with skippable():  # only the method knows whether it can place every label
            build_method(config).survey(data)

    problems = [*findings.refusals, *findings.problems]
    stops_training = bool(findings.refusals)
    sections: list[Section] = []
    if findings.notes:
        sections.append(Table("How the data was read", ["note"], [[text] for text in findings.notes]))
    for splits in data.image_sets().values():
        check = _check_set(splits)
        problems += check.problems
        stops_training |= check.stops_training
        sections += [check.class_counts, check.examples]
        _print_counts(check.class_counts)

    folder = _write_outputs(config, problems, sections)
    say("\n".join(["", f"Problems: {len(problems):,}", *_shortened(problems), f"Report: {folder.report}"]))
    if config["model"].get("tree") == "none" and "model.tree=none" not in arguments:
        say("Labels were not matched with a hierarchy. For that, add model.tree=FILE or model.tree=wordnet.")
    if stops_training:
        raise UserError("Training would stop at these problems.")


def _read_data(arguments: list[str]) -> tuple[Config, DataModule]:
    """With the experiment that the user names, or else with the first that finds its kind of data."""
    if any(word.startswith(("experiment=", "data=")) for word in arguments):
        config = compose(arguments)
        return config, read_data(config)

    setting_errors: list[UserError] = []
    missing_data: list[NoDataError] = []
    for experiment in checked_experiments():
        try:
            config = compose([*experiment, *arguments])
        except UserError as error:  # the settings may be those of another experiment
            setting_errors.append(error)
            continue
        try:
            return config, read_data(config)
        except NoDataError as error:
            missing_data.append(error)
    if missing_data:
        raise UserError("\n".join(dict.fromkeys(map(str, missing_data))))
    raise setting_errors[0]


def _check_set(splits: Splits) -> SetCheck:
    readable: dict[str, Identified] = {}
    unreadable: list[str] = []
    for split, records in splits._asdict().items():
        inspections = list(inspect_all(records, split, decode=True))
        identities = np.array([inspection.identity for inspection in inspections], np.int64)
        readable[split] = Identified(records, identities).without(np.array([BAD]))
        unreadable += [inspection.problem for inspection in inspections if inspection.problem]

    kind = "boxes" if len(splits.train.boxes.values) else "labels"
    return SetCheck(
        problems=[*unreadable, *_other_problems(splits, readable)],
        stops_training=too_many(len(unreadable), sum(map(len, splits))),
        class_counts=_count_table(kind, splits),
        examples=_examples(kind, readable["train"].records),
    )


def _other_problems(splits: Splits, readable: Mapping[str, Identified]) -> Iterator[str]:
    for records in splits:
        yield from box_problems(records, image_sizes(records))
    yield from unknown_classes(splits.test, known=set(_class_counts(splits.train) + _class_counts(splits.val)))
    yield from copied_images(readable["train"], readable["val"], "validation")
    yield from copied_images(readable["train"], readable["test"], "test")


def _class_counts(records: Records) -> Counter[str]:
    """The number of images with each label or, in a set without labels, the number of boxes of each class."""
    if len(records.labels.values):
        classes, _ = records.labels.flat()
    else:
        classes = records.box_table().classes
    counts = np.bincount(classes).tolist()
    return Counter({records.classes[index]: count for index, count in enumerate(counts) if count})


def _count_table(kind: str, splits: Splits) -> Table:
    train, val, test = map(_class_counts, splits)
    labels = [label for label, _ in (train + val + test).most_common()]
    rows: list[list] = [[label, train[label], val[label], test[label]] for label in labels]
    return Table(f"Classes of the {kind}", [kind, *Splits._fields], rows)


def _print_counts(table: Table) -> None:
    rows = [table.columns, *table.rows]
    header, *lines = (f"{label:<28.28}{train:>9}{val:>9}{test:>9}" for label, train, val, test in rows)
    say("\n".join(["", header, *_shortened(lines)]))


def _examples(kind: str, records: Records) -> Gallery:
    rows = np.unique(np.linspace(0, len(records) - 1, min(MAX_DRAWN, len(records))).astype(int))
    drawings = [(_draw(records, record), record.file) for record in records.take(rows)]
    return Gallery(f"Some training images, with their {kind}", drawings)


def _draw(records: Records, record: Record) -> Image.Image:
    image = read_image(records.root / record.file, DRAWING_SIDE)
    marks = []
    for box in record.boxes:
        caption = f"{box.label} (ignored)" if box.ignore else box.label
        marks.append(CaptionedBox((box.x1, box.y1, box.x2, box.y2), box.label, [caption]))
    if record.labels:
        marks.append(CaptionedBox((0, 0, *image.size), "", record.labels))
    drawing = draw_boxes(image, marks)
    drawing.thumbnail((DRAWING_SIDE, DRAWING_SIDE))
    return drawing


def _write_outputs(config: Config, problems: list[str], sections: list[Section]) -> RunFolder:
    rows = [[problem] for problem in problems]
    report = Evaluation({}, [], [Table(f"Problems: {len(problems):,}", ["problem"], rows), *sections])
    with RunFolder.claimed(config["run"]["dir"], "check", "check", ["problems.csv", "report.html"]) as folder:
        write_table(folder.path / "problems.csv", [["problem"], *rows])
        write_report(folder.report, config | {"experiment": "Data check"}, report, [])
    return folder


def _shortened(lines: list[str]) -> list[str]:
    if len(lines) <= MAX_PRINTED:
        return lines
    return [*lines[:MAX_PRINTED], f"... and {len(lines) - MAX_PRINTED:,} more in the report"]
