"""PASCAL VOC: an XML file for each picture, and lists of pictures for the splits."""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from espalier.console import progress
from espalier.errors import UserError, skippable
from espalier.files import MAX_NESTING, read_lines
from espalier.picture_index import PictureIndex, pictures_below
from espalier.pictures import is_picture
from espalier.records import Box, Record, Records

LAYOUT = "Annotations/ and ImageSets/Main/"
MAX_XML_BYTES = 5_000_000  # VOC's largest file has 14,000
# The 2011 archive unpacks to TrainVal/VOCdevkit/VOC2011. Other years have no TrainVal.
_PLACES = ("VOC*", "VOCdevkit/VOC*", "*/VOCdevkit/VOC*", "*/TrainVal/VOCdevkit/VOC*")


def find_years(root: Path) -> dict[int | None, list[Path]]:
    """The VOC folders at or below `root`, by the year in their names."""
    years: dict[int | None, list[Path]] = {}
    folders = [root] if _is_voc(root) else [path for place in _PLACES for path in sorted(root.glob(place))]
    for resolved, folder in {folder.resolve(): folder for folder in folders if _is_voc(folder)}.items():
        year = re.search(r"\d{4}", resolved.name)
        years.setdefault(int(year[0]) if year else None, []).append(folder)
    return years


def _is_voc(folder: Path) -> bool:
    return (folder / "Annotations").is_dir() and (folder / "ImageSets" / "Main").is_dir()


def read_list(folder: Path, split: str) -> list[str] | None:
    """The pictures of a split. None if there is no such list, or no labels for it, as with the test sets after 2007."""
    file = folder / "ImageSets" / "Main" / f"{split}.txt"
    if not file.is_file():
        return None
    names = list(dict.fromkeys(Path(line).stem if is_picture(line) else line for _, line in read_lines(file)))
    missing = [name for name in names if not _xml(folder, name).is_file()]
    if not names:
        raise UserError(f"{file} lists no pictures. Fill it in, or delete it.")
    if split == "test" and len(missing) > len(names) / 2:
        return None
    for name in missing:
        with skippable():
            raise UserError(f"{file} lists {name}, but there is no {_xml(folder, name)}.")
    return list(itertools.filterfalse(set(missing).__contains__, names))


def read_voc(folder: Path, names: list[str]) -> Records:
    """Pictures are matched by stem: the XML's own file name is often wrong. They need not exist."""
    pictures = folder / "JPEGImages"
    files = {path.stem: path.name for path in sorted(pictures.glob("*")) if is_picture(path.name)}
    return _read_all(pictures, {_xml(folder, name): files.get(name, f"{name}.jpg") for name in names})


def _read_all(root: Path, pictures: dict[Path, str]) -> Records:
    def records() -> Iterator[Record]:
        for file, picture in progress(pictures.items(), "Reading VOC"):
            with skippable():
                yield read_xml(file, picture)

    return Records.pack(root, records())


def loose_files(folder: Path) -> list[Path]:
    """The XML files of a set without lists, as labelImg leaves it."""
    places = [folder, *(folder / name for name in ("Annotations", "annotations", "images") if (folder / name).is_dir())]
    return sorted({file.resolve(): file for place in places for file in place.glob("[!.]*.[xX][mM][lL]")}.values())


def read_loose(folder: Path) -> Records:
    index = PictureIndex(pictures_below(folder))
    return _read_all(folder, {file: index.find(file.stem, file) or f"{file.stem}.jpg" for file in loose_files(folder)})


def read_xml(path: Path, picture: str) -> Record:
    """VOC's coordinates count from 1 and include both ends."""
    if path.stat().st_size > MAX_XML_BYTES:
        raise UserError(f"{path} is larger than {MAX_XML_BYTES:,} bytes: too large for one picture's annotation.")
    try:
        root = _parse(path)
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        width, height = (
            round(float((root.findtext(f"size/{side}") or "").strip() or 0)) for side in ("width", "height")
        )
        return Record(picture, tuple(map(_box, root.findall("object"))), size=(width, height))
    except (ElementTree.ParseError, ValueError, OverflowError, LookupError) as error:
        raise UserError(f"{path} is not a VOC annotation: {error}.") from error


def database_of(folder: Path, name: str) -> str:
    """The collection that an image's annotation says it is from."""
    return (_parse(_xml(folder, name)).findtext("source/database") or "").strip()


def _parse(path: Path) -> ElementTree.Element:
    depth = 0
    with path.open("rb") as file:
        for event, _ in (events := ElementTree.iterparse(file, ("start", "end"))):
            if (depth := depth + (1 if event == "start" else -1)) > MAX_NESTING:
                raise ValueError(f"it is nested more than {MAX_NESTING} deep")
    return events.root  # type: ignore[attr-defined]


def _box(element: ElementTree.Element) -> Box:
    """Only direct children are read, so a <part>'s name and box are never taken for the object's."""

    def text(tag: str) -> str:
        if not (found := (element.findtext(tag) or "").strip()):
            raise ValueError(f"an object has no <{tag}>")
        return found

    x1, y1, x2, y2 = (float(text(f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax"))
    if not (0 <= x2 - x1 < math.inf and 0 <= y2 - y1 < math.inf):
        raise ValueError(f"the box of a {text('name')} ends before it starts")
    is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true", "yes")
    return Box(text("name"), x1 - 1, y1 - 1, x2, y2, is_difficult)


def _xml(folder: Path, name: str) -> Path:
    file = folder / "Annotations" / f"{name}.xml"
    return file if file.exists() or not file.with_suffix(".XML").exists() else file.with_suffix(".XML")
