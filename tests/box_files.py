"""Small box sets in each tool's format. Every image is 200 x 100."""

import json
from pathlib import Path

from PIL import Image

from espalier.data.box_sets import read_box_set
from espalier.io.findings import collecting

IMAGE = None  # in place of a file's content
DOG = ("dog", 40, 20, 120, 60)
LINE = "1 0.4 0.4 0.4 0.4"
NAMES = "cat\ndog\n"
BNDBOX = "<bndbox><xmin>41</xmin><ymin>21</ymin><xmax>120</xmax><ymax>60</ymax></bndbox>"
CVAT = '<image name="{}" {} width="200" height="100"><box label="dog" xtl="40" ytl="20" xbr="120" ybr="60"/></image>'
REGION = {
    "type": "rectanglelabels",
    "original_width": 200,
    "original_height": 100,
    "value": {"x": 20, "y": 20, "width": 40, "height": 40, "rotation": 0, "rectanglelabels": ["dog"]},
}


def xml(inside=BNDBOX, name="dog"):
    size = "<size><width>200</width><height>100</height></size>"
    return f"<annotation>{size}<object><name>{name}</name>{inside}</object></annotation>"


def coco(*names, **changes):
    annotation = {"category_id": 7, "bbox": [40, 20, 80, 40]} | changes
    return {
        "images": [{"id": n, "file_name": name, "width": 200, "height": 100} for n, name in enumerate(names)],
        "annotations": [annotation | {"id": n, "image_id": n} for n in range(len(names))],
        "categories": [{"id": 7, "name": "dog"}],
    }


def write(files):
    for name, content in files.items():
        path = Path("set", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is IMAGE:
            Image.new("RGB", (200, 100)).save(path, "JPEG")
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def read(files):
    write(files)
    return read_box_set(Path("set"), "data.root", None, None)


def findings(files):
    """The set, and what `check` would be told of it."""
    with collecting() as collected:
        return read(files), collected


def boxes(records):
    return [(box.label, *(round(value, 2) for value in box[1:5])) for record in records for box in record.boxes]


def images(box_set):
    """The paths of each split, from the set's folder."""

    def paths(records):
        return [str(records.path(row).relative_to("set")) for row in range(len(records))]

    return [paths(part) if part else [] for part in box_set.parts]
