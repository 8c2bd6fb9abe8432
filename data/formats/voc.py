"""Sets of VOC's XML files: in PASCAL's folders with their lists, or loose as labelling tools leave them."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from espalier.io.console import progress
from espalier.io.files import head_of, read_lines
from espalier.io.findings import OddRows, note
from espalier.io.folders import files_below
from espalier.records import Record, Records
from espalier.vision.image_index import ImageIndex, images_below
from espalier.vision.images import is_image

from ..reading.box_checks import BoxAccount, warn
from ..reading.locate import annotation_candidates, subfolders
from ..reading.split_names import IMAGE_FOLDERS, is_layout_folder, shared_stem, split_of
from .voc_xml import read_xml
from .yolo_lines import holds_labels

# The 2011 archive unpacks to TrainVal/VOCdevkit/VOC2011. Other years have no TrainVal.
_PLACES = ("*", "VOCdevkit/VOC*", "*/VOCdevkit/VOC*", "*/TrainVal/VOCdevkit/VOC*")
_FIRST_TAG = re.compile(rb"<([A-Za-z][\w:.-]*)")
LAYOUT = "Annotations/ and ImageSets/Main/"


def find_years(root: Path) -> dict[int | None, list[Path]]:
    """The VOC folders at or below `root`, by the year in their names."""
    years: dict[int | None, list[Path]] = {}
    folders = [root] if _is_voc(root) else [path for place in _PLACES for path in sorted(root.glob(place))]
    found = {folder.resolve(): folder for folder in folders if _is_voc(folder)}
    named_voc = {resolved: folder for resolved, folder in found.items() if folder.name.startswith("VOC")}
    for resolved, folder in (named_voc or found).items():
        year = re.search(r"(?i)voc\D?(\d{4})(?!\d)", resolved.name)
        years.setdefault(int(year[1]) if year else None, []).append(folder)
    return years


def _is_voc(folder: Path) -> bool:
    return (folder / "Annotations").is_dir() and (folder / "ImageSets" / "Main").is_dir()


def annotations_of(folder: Path) -> dict[str, Path]:
    """The XML files in a VOC folder, by the name that its lists give each."""
    place = folder / "Annotations"
    return {file[:-4]: place / file for file in sorted(files_below(place)) if file.lower().endswith(".xml")}


def read_list(folder: Path, split: str) -> list[str] | None:
    """The images of a split. None if there is no such list, or no labels for it, as with the test sets after 2007."""
    file = folder / "ImageSets" / "Main" / f"{split}.txt"
    if not file.is_file():
        return None
    lines = {_without_suffix(line.strip('"')): number for number, line in read_lines(file)}
    if not lines:
        note(f"{file} is empty, so it is passed over.")
        return None
    annotations = annotations_of(folder)
    found = {name: name for name in lines if name in annotations}
    if len(found) < len(lines):
        index = ImageIndex(f"{name}.xml" for name in annotations)
        # A leading slash says that the folders in front of a name need not exist here.
        matches = {name: index.find(f"/{name}.xml", file) for name in lines if name not in found}
        found |= {name: match.removesuffix(".xml") for name, match in matches.items() if match}
    missing = [
        f"{file}, line {number}: there is no {folder / 'Annotations' / PurePosixPath(name).name}.xml."
        for name, number in lines.items()
        if name not in found
    ]
    if split_of(split) == "test" and len(missing) > len(lines) / 2:
        message = f"Only {len(found):,} of the {len(lines):,} images in {file} have labels, so it is passed over."
        note(message, [message] if found else [])
        return None
    odd = OddRows(f"lines of {file}")
    for cause in missing:
        odd.add(cause)
    odd.settle(len(lines))
    return list(dict.fromkeys(found[name] for name in lines if name in found))


def _without_suffix(name: str) -> str:
    has_suffix = is_image(name.rpartition("/")[2]) or name.lower().endswith(".xml")
    return (name.rpartition(".")[0] if has_suffix else name).replace("\\", "/")


def read_voc(folder: Path, names: list[str]) -> Records:
    """Images are matched by stem: the XML's own file name is often wrong. They need not exist."""
    root = next(filter(Path.is_dir, (folder / name for name in ("JPEGImages", *IMAGE_FOLDERS))), folder / "JPEGImages")
    annotations = annotations_of(folder)
    files = images_below(root)
    by_stem = {file.rpartition(".")[0]: file for file in files}
    unmatched = [name for name in names if name not in by_stem]
    found = ImageIndex(files).find_all(unmatched, root / "Annotations") if unmatched else {}
    images = {annotations[name]: by_stem.get(name) or found[name] or f"{name}.jpg" for name in names}
    return _read_all(root, images, folder / "Annotations")


def _read_all(root: Path, images: dict[Path, str], source: Path) -> Records:
    account, odd_files = BoxAccount(source), OddRows(f"XML files in {source}")

    def records() -> Iterator[Record]:
        for file, image in progress(images.items(), "Reading VOC"):
            with odd_files.skipping():
                yield read_xml(file, image, account)

    packed = Records.pack(root, records())
    odd_files.settle(len(images))
    account.settle()
    return packed


def has_usual_loose_files(folder: Path) -> bool:
    """As labelImg leaves them."""
    places = (folder, folder / "Annotations", folder / "annotations", folder / "images")
    return any(_may_be_voc(file) for place in places for file in place.glob("[!.]*.[xX][mM][lL]"))


def has_loose_files(folder: Path) -> bool:
    """Also in batches, as in images/monday/a.xml."""
    places = [folder, *subfolders(folder / "images"), *subfolders(folder / "Annotations")]
    return any(_may_be_voc(file) for place in places for file in annotation_candidates(place, ".xml"))


def _may_be_voc(file: Path) -> bool:
    """A file that is broken may be, so that it is explained. Another program's XML is not."""
    first_tag = _FIRST_TAG.search(head_of(file))
    return first_tag is None or first_tag[1] == b"annotation"


def read_loose(folder: Path) -> Records:
    """All XML files below a folder, each with the image of its name."""
    all_xml = sorted(folder / file for file in files_below(folder) if file.lower().endswith(".xml"))
    files = list(filter(_may_be_voc, all_xml))
    if others := sorted(set(all_xml) - set(files)):
        note(f"{len(others):,} XML files are not VOC annotations, and are passed over. The first: {others[0]}")
    images = images_below(folder)
    matches, problems = _match(folder, files, images)
    if problems:
        note(f"{len(problems):,} XML files have no image of their own. {problems[0]}", problems)
    if unlabelled := sorted(set(images) - set(matches.values())):
        note(f"{len(unlabelled):,} images have no XML file, and are not used. The first: {folder / unlabelled[0]}")
    if texts := list(filter(holds_labels, ((folder / image).with_suffix(".txt") for image in unlabelled))):
        warn(f"{len(texts):,} images have YOLO labels in place of XML, such as {texts[0]}. Use one format for all.")
    return _read_all(folder, dict(sorted(matches.items())), folder)


def _match(folder: Path, files: list[Path], images: list[str]) -> tuple[dict[Path, str], list[str]]:
    """The image of each XML file, and what is wrong with the others."""
    by_stem: dict[str, list[str]] = {}
    for name in images:
        by_stem.setdefault(shared_stem(name), []).append(name)
    index = ImageIndex(images)

    def namesakes(file: Path) -> list[str]:
        return by_stem.get(shared_stem(file.relative_to(folder).as_posix()), [])

    def is_out_of_place(file: Path) -> tuple[bool, bool]:
        return not namesakes(file), not all(map(is_layout_folder, file.relative_to(folder).parts[:-1]))

    owners: dict[str, Path] = {}
    problems = []
    for file in sorted(files, key=is_out_of_place):
        image = namesakes(file)[0] if len(namesakes(file)) == 1 else index.find(file.stem, file)
        if image is None:
            problems.append(f"{file} has no image of the same name.")
            image = file.relative_to(folder).stem + ".jpg"  # screening leaves it out, or stops if there are many
        if owners.setdefault(image, file) != file:
            problems.append(f"{file} is not used, because {owners[image]} describes {image} too.")
    return {file: image for image, file in owners.items()}, problems
