"""Naming a format of boxes that is not read, so that its folders are never taken for classes."""

import re
from collections import Counter
from pathlib import Path

from espalier.errors import UserError
from espalier.io.files import read_head
from espalier.io.folders import files_below

from ..reading.locate import LAYOUT_DEPTH
from .yolo_lines import LABEL_LINE

SAMPLED_FILES = 5  # of each suffix in each folder
SAMPLED_BYTES = 65_536
_CONVERT = "which Espalier does not read. Export the set as COCO, VOC or YOLO"
_MOVE = "but not where they are looked for. Set data.boxes to the folder that holds them and the images"
# Each sign has the suffixes of a file, a pattern in its first bytes, and what that shows. The first that fits counts.
_SIGNS = (
    (".tfrecord .tfrecords .record", rb"", f"is a TFRecord file, {_CONVERT}"),
    (".parquet", rb"", f"is a Parquet table, {_CONVERT}"),
    (".json", rb'"shape_type"', f"is in LabelMe's format, {_CONVERT}"),
    (".json", rb'"shape_attributes"', f"is in the format of the VGG Image Annotator, {_CONVERT}"),
    (".json", rb'"exterior"', f"is in Supervisely's format, {_CONVERT}"),
    (".json", rb'"label_id"', f"is in Datumaro's format, {_CONVERT}"),
    (".json", rb'"bounding_box"', f"is in FiftyOne's own format, {_CONVERT}"),
    (".json .csv .tsv", rb"(rectangle|polygon)labels", f"is in a format of Label Studio's, {_CONVERT}"),
    (".json .jsonl .ndjson", rb'"(bbox|bboxes|box2d|boxes)"', f"holds boxes in a layout {_CONVERT}"),
    (".csv .tsv", rb"(?i)\A.*\b(x_?min|bbox\w*|x1\W+y1|region_shape\w*)\b", f"is a table of boxes, {_CONVERT}"),
    (".csv", rb"(?i)\A[^,\n]+\.(jpe?g|png)(,[\d.]+){4},[^\d,]", f"is a table of boxes, {_CONVERT}"),
    (".xml", rb"<track ", f"holds CVAT's tracks through a video, {_CONVERT}"),
    (".xml", rb"<bndbox>", f"holds VOC boxes, {_MOVE}"),
    (".txt", rb"(?i)\A\S+\.(jpe?g|png) \d+(,\d+){4}", f"is in the format of Keras YOLO, {_CONVERT}"),
    (".txt", rb"\A[A-Za-z]\w*( -?[\d.]+){14}", f"is in KITTI's format, {_CONVERT}"),
    (".txt", rb"(?m)^([\d.]+ ){8}[A-Za-z]", f"is in DOTA's format, {_CONVERT}"),
    (".txt", rb"\A(-?[\d.]+,){7}", f"holds boxes in the format of MOT or VisDrone, {_CONVERT}"),
    (".txt", LABEL_LINE, "holds YOLO labels, but nothing names their classes. Add a classes.txt with a name a line"),
)


def refuse_other_formats(place: Path) -> None:
    """For a place in which no reader found a set. Does nothing if no other format is recognised either."""
    files = [place] if place.is_file() else _sample_files(place)
    for file in files:
        signs = [(pattern, finding) for suffixes, pattern, finding in _SIGNS if file.suffix.lower() in suffixes.split()]
        if not signs:
            continue
        head = read_head(file, SAMPLED_BYTES)
        for pattern, finding in signs:
            if re.search(pattern, head):
                raise UserError(f"{file} {finding}.")


def _sample_files(folder: Path) -> list[Path]:
    counts: Counter[tuple[str, str]] = Counter()
    files = []
    for file in sorted(files_below(folder, LAYOUT_DEPTH)):
        parent = file.rpartition("/")[0]
        suffix = file.rpartition(".")[2]
        counts[parent, suffix] += 1
        if counts[parent, suffix] <= SAMPLED_FILES:
            files.append(folder / file)
    return files
