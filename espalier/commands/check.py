"""`espalier check`: say what is in a data set and what is wrong with it. With a checkpoint, also in its labels."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.checkpoints.run_folder import RunFolder
from espalier.commands.stored import read_request
from espalier.commands.usage import print_help
from espalier.diagnosis.issue_outputs import duplicate_gallery, issue_galleries, issue_rows, issue_table
from espalier.diagnosis.label_issues import find_label_issues
from espalier.diagnosis.near_duplicates import NearDuplicate, find_near_duplicates
from espalier.errors import NoDataError, UserError
from espalier.io.console import say
from espalier.io.findings import collecting, skippable
from espalier.io.tables import write_table
from espalier.loading.data_problems import box_problems, copied_images, image_sizes, unknown_classes
from espalier.loading.identities import NO_IDENTITIES, Identified
from espalier.loading.integrity import BAD, inspect_all, too_many
from espalier.loading.splitters import recorded_in
from espalier.loading.splitting import RecordedSplits
from espalier.records import Record, Records, Splits
from espalier.report.page import write_report
from espalier.report.sections import Evaluation, Gallery, Section, Table
from espalier.report.text import shortened, table_lines
from espalier.settings.components import Config, with_names
from espalier.settings.composition import compose
from espalier.settings.defaults import checked_experiments
from espalier.settings.evaluation import label_check_config
from espalier.training.cross_validation import predict_held_out
from espalier.training.datamodule import DataModule
from espalier.training.wiring import build_method, read_data
from espalier.vision.drawing import CaptionedBox, draw_boxes
from espalier.vision.images import read_image

MAX_DRAWN = 24  # images of each set
DRAWING_SIDE = 480
OUTPUTS = ("problems.csv", "report.html")
ISSUES_FILE = "label_issues.csv"


class SetCheck(NamedTuple):
    """What looking at the images of one data set showed."""

    problems: list[str]
    stops_training: bool
    class_counts: Table
    examples: Gallery
    duplicates: list[NearDuplicate]
    splits: dict[str, Records]  # see `_distinct_images`


def main(arguments: list[str]) -> None:
    print_help(arguments, "check.yaml")
    checkpoint = None
    with collecting() as findings:
        if any(word.startswith("ckpt=") for word in arguments):
            checkpoint, catalog, typed = read_request(arguments)
            config = label_check_config(checkpoint.config, catalog, typed)
            data = read_data(config)
        else:
            config, data = _read_data(arguments)
            with skippable():  # only the method knows whether it can place every label
                build_method(config).survey(data)

    outputs = [*OUTPUTS, ISSUES_FILE] if checkpoint else OUTPUTS
    with RunFolder.claimed(config["run"]["dir"], "check", "check", outputs) as folder:
        checks = [_check_set(splits, recorded_in(checkpoint)) for splits in data.image_sets().values()]
        problems = [*findings.refusals, *findings.problems, *(line for check in checks for line in check.problems)]
        stops_training = bool(findings.refusals) or any(check.stops_training for check in checks)
        for check in checks:
            say("\n".join(["", *table_lines(check.class_counts)]))
        say("\n".join(["", f"Problems: {len(problems):,}", *shortened(problems)]))
        write_table(folder.path / "problems.csv", [["problem"], *([problem] for problem in problems)])

        sections: list[Section] = []
        if checkpoint and not stops_training:
            sections += _check_labels(config, checkpoint, checks, folder)
        sections += _data_sections(checks, problems, findings.notes)
        write_report(folder.report, "Data check", with_names(config), Evaluation({}, [], sections), [])

    say(f"Report: {folder.report}")
    if not checkpoint and config["model"].get("tree") == "none" and "model.tree=none" not in arguments:
        say("Labels were not matched with a hierarchy. For that, add model.tree=FILE or model.tree=wordnet.")
    if stops_training:
        raise UserError("Training would stop at these problems.")


def _check_labels(config: Config, checkpoint: Checkpoint, checks: list[SetCheck], folder: RunFolder) -> list[Section]:
    held_out = predict_held_out(config, checkpoint, config["folds"])
    if not held_out:
        raise UserError("The checkpoint has learnt from all these images, so it cannot judge any. Leave out folds=0.")
    issues = [issue for part in held_out for issue in find_label_issues(part)]
    issues.sort(key=lambda issue: -issue.score)

    duplicates = [pair for check in checks for pair in check.duplicates]
    split_of = {
        os.path.abspath(records.path(row)): split
        for check in checks
        for split, records in check.splits.items()
        for row in range(len(records))
    }
    write_table(folder.path / ISSUES_FILE, issue_rows(issues, duplicates, split_of))
    table = issue_table(issues)
    say("\n".join(["", *table_lines(table), f"All of them: {folder.path / ISSUES_FILE}"]))
    return [table, *issue_galleries(issues)]


def _data_sections(checks: list[SetCheck], problems: list[str], notes: list[str]) -> Iterator[Section]:
    yield Table(f"Problems: {len(problems):,}", ["problem"], [[problem] for problem in problems], is_main=True)
    if notes:
        yield Table("How the data was read", ["note"], [[text] for text in notes])
    if duplicates := [pair for check in checks for pair in check.duplicates]:
        yield duplicate_gallery(duplicates)
    for check in checks:
        yield from (check.class_counts, check.examples)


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


def _check_set(splits: Splits, recorded: RecordedSplits) -> SetCheck:
    readable: dict[str, Identified] = {}
    unreadable: list[str] = []
    for split, records in splits._asdict().items():
        inspections = list(inspect_all(records, split, decode=True))
        identities = np.array([inspection.identity for inspection in inspections], np.int64)
        readable[split] = Identified(records, identities).without(np.array([BAD]))
        unreadable += [inspection.problem for inspection in inspections if inspection.problem]

    distinct = _distinct_images(readable, recorded)
    duplicates = find_near_duplicates(distinct)
    kind = "boxes" if len(splits.train.boxes.values) else "labels"
    return SetCheck(
        problems=[*unreadable, *_other_problems(splits, readable), *(pair.problem() for pair in duplicates)],
        stops_training=too_many(len(unreadable), sum(map(len, splits))),
        class_counts=_count_table(kind, splits),
        examples=_examples(kind, readable["train"].records),
        duplicates=duplicates,
        splits=distinct,
    )


def _distinct_images(readable: Mapping[str, Identified], recorded: RecordedSplits) -> dict[str, Records]:
    """Each image in the split that it had in the run, if any. Copies of an earlier split's images are left out."""
    everything = Identified.join(list(readable.values()))
    known = recorded.images(*readable)
    splits = {}
    taken = NO_IDENTITIES
    for split, images in readable.items():
        members = Identified.join([images.without(known), everything.among(recorded.images(split))]).without(taken)
        splits[split] = members.records
        taken = np.concatenate([taken, members.identities])
    return splits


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
    drawing = draw_boxes(image, marks, sorted(records.classes))
    drawing.thumbnail((DRAWING_SIDE, DRAWING_SIDE))
    return drawing
