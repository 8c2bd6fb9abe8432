"""Tags that labelling tools export in other forms than a table: CVAT's XML, and FiftyOne's and Label Studio's JSON."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from espalier.errors import UserError, some_of
from espalier.io.files import read_head, read_json
from espalier.io.findings import UnusableRows, note
from espalier.loading.tag_cells import Levels, tags_in_json
from espalier.loading.tag_levels import TagTable, flatten_levels

from ..reading.split_names import split_of
from .cvat import image_elements

PEEKED_BYTES = 1_000_000


def export_reader(path: Path) -> Callable[[Path], TagTable] | None:
    """The reader of a file, if it is such an export. It is known by content: box sets have files of the same names."""
    suffix = path.suffix.lower()
    if suffix not in (".xml", ".json"):
        return None
    head = read_head(path, PEEKED_BYTES)
    if suffix == ".xml":
        return read_cvat if re.search(rb"<tag\s+label=", head) else None
    if re.search(rb'"labels"\s*:\s*\{', head):
        return read_fiftyone
    if re.search(rb'"(choices|taxonomy)"\s*:\s*\[', head):
        return read_label_studio
    return None


def read_cvat(path: Path) -> TagTable:
    """`CVAT for images`. An image's `subset` is its split."""
    tags: dict[str, list[str]] = {}
    splits: dict[str, str] = {}
    unused: set[str] = set()
    for image in image_elements(path):
        name = image.get("name", "")
        subset = image.get("subset", "")
        if subset and (path.parent / "images" / subset).is_dir():  # as in the export of a project
            name = f"{subset}/{name}"
        tags.setdefault(name, []).extend(tag.attrib["label"] for tag in image.findall("tag[@label]"))
        unused.update(f"<{element.tag}>" for element in image.iterfind(".//*") if element.tag != "tag")
        if split := split_of(subset):
            splits[name] = split
    if unused:
        note(f"{path}: only <tag> elements are read. Not used: {some_of(sorted(unused))}.")
    return TagTable(tags, splits)


def read_fiftyone(path: Path) -> TagTable:
    """`FiftyOneImageClassificationDataset`. A label is a name, or an index into `classes`."""
    content = read_json(path)
    if not (isinstance(content, dict) and isinstance(content.get("labels"), dict)):
        raise UserError(f'{path} should be like {{"labels": {{"beach.jpg": ["sea", "sand"]}}}}.')
    classes = dict(enumerate(content.get("classes") or ()))

    def names(label: Any) -> list[str]:
        match label:
            case None:
                return []
            case str():
                return [label]
            case int() if label in classes:
                return [str(classes[label])]
            case list():
                return [name for item in label for name in names(item)]
            case {"label": inner}:
                return names(inner)
        raise UserError(f"{path}: the label {str(label)[:60]} is neither a name nor an index into its classes.")

    tags: dict[str, list[str]] = {}
    odd_images = UnusableRows(f"images of {path}")
    for name, label in content["labels"].items():
        with odd_images.skipping():
            tags[name] = names(label)
    odd_images.settle(len(content["labels"]))
    return TagTable(tags, splits={})


def read_label_studio(path: Path) -> TagTable:
    """Its `JSON` export. An image has the choices of every annotation that was not cancelled."""
    tagged: dict[str, list[Levels]] = {}
    unused: set[str] = set()

    def choices(task: Any) -> Iterator[Levels]:
        for annotation in task["annotations"]:
            if annotation.get("was_cancelled"):
                continue
            for result in annotation["result"]:
                if result["type"] in ("choices", "taxonomy"):
                    yield from tags_in_json(result["value"])
                else:
                    unused.add(result["type"])

    try:
        for task in read_json(path):
            name = task["data"].get("image") or next(iter(task["data"].values()), "")
            tagged.setdefault(str(name), []).extend(choices(task))
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not Label Studio's full JSON export. Export as JSON or CSV.") from error
    if unused:
        note(f"{path}: only choices and taxonomies are read. Not used: {some_of(sorted(unused))}.")
    return flatten_levels(tagged, known=())
