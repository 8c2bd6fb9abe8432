"""Sets of VOC's XML files: in PASCAL's folders with their lists, or loose as labelling tools leave them."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from espalier.io.console import progress
from espalier.io.files import read_head, read_lines
from espalier.io.findings import UnusableRows, note
from espalier.io.folders import files_below
from espalier.records import Record, Records
from espalier.vision.image_index import ImageIndex, images_below
from espalier.vision.images import is_image

from ..reading.locate import annotation_candidates, subfolders
from ..reading.object_log import ObjectLog, warn
from ..reading.split_names import IMAGE_FOLDERS, is_layout_folder, shared_stem, split_of
from .voc_xml import read_xml
from .yolo_lines import holds_labels

# The 2011 archive unpacks to TrainVal/VOCdevkit/VOC2011. Other years have no TrainVal.
_PLACES = ("*", "VOCdevkit/VOC*", "*/VOCdevkit/VOC*", "*/TrainVal/VOCdevkit/VOC*")
_FIRST_TAG = re.compile(rb"<([A-Za-z][\w:.-]*)")
LAYOUT = "Annotations/ and ImageSets/Main/"


def find_years(root: Path) -> dict[int | None, list[Path]]:
    """The VOC folders at or below `root`, by the year in their names."""
    candidates = [root] if _is_voc(root) else [path for place in _PLACES for path in sorted(root.glob(place))]
    folders = {folder.resolve(): folder for folder in candidates if _is_voc(folder)}  # links count once
    named_voc = {real_path: folder for real_path, folder in folders.items() if folder.name.startswith("VOC")}
    folders_by_year: dict[int | None, list[Path]] = {}
    for real_path, folder in (named_voc or folders).items():
        match = re.search(r"(?i)voc\D?(\d{4})(?!\d)", real_path.name)
        year = int(match[1]) if match else None
        folders_by_year.setdefault(year, []).append(folder)
    return folders_by_year


def _is_voc(folder: Path) -> bool:
    return (folder / "Annotations").is_dir() and (folder / "ImageSets" / "Main").is_dir()


def annotations_of(folder: Path) -> dict[str, Path]:
    """The XML files in a VOC folder, by the name that its lists give each."""
    xml_folder = folder / "Annotations"
    files = sorted(file for file in files_below(xml_folder) if file.lower().endswith(".xml"))
    return {file[: -len(".xml")]: xml_folder / file for file in files}


def read_list(folder: Path, list_name: str) -> list[str] | None:
    """The images of a list. None if there is no such list, or no labels for it, as with the test sets after 2007."""
    file = folder / "ImageSets" / "Main" / f"{list_name}.txt"
    if not file.is_file():
        return None
    line_numbers = {_without_suffix(line.strip('"')): number for number, line in read_lines(file)}
    if not line_numbers:
        note(f"{file} is empty, so it is passed over.")
        return None

    matches = _match_annotations(folder, line_numbers, file)
    missing = [name for name in line_numbers if name not in matches]
    if split_of(list_name) == "test" and len(missing) > len(line_numbers) / 2:
        message = (
            f"Only {len(matches):,} of the {len(line_numbers):,} images in {file} have labels, so it is passed over."
        )
        tell = warn if matches else note
        tell(message)
        return None
    odd_lines = UnusableRows(f"lines of {file}")
    for name in missing:
        expected = folder / "Annotations" / PurePosixPath(name).name
        odd_lines.add(f"{file}, line {line_numbers[name]}: there is no {expected}.xml.")
    odd_lines.settle(len(line_numbers))
    return list(dict.fromkeys(matches[name] for name in line_numbers if name in matches))


def _match_annotations(folder: Path, names: Collection[str], list_file: Path) -> dict[str, str]:
    """For each listed name that has an XML file, that file's name as `annotations_of` has it."""
    annotations = annotations_of(folder)
    matches = {name: name for name in names if name in annotations}
    if inexact := [name for name in names if name not in matches]:
        index = ImageIndex(f"{name}.xml" for name in annotations)
        for name in inexact:
            # A leading slash says that the folders in front of a name need not exist here.
            if match := index.find(f"/{name}.xml", list_file):
                matches[name] = match.removesuffix(".xml")
    return matches


def _without_suffix(name: str) -> str:
    if is_image(name.rpartition("/")[2]) or name.lower().endswith(".xml"):
        name = name.rpartition(".")[0]
    return name.replace("\\", "/")


def read_voc(folder: Path, names: list[str]) -> Records:
    """Images are matched by stem, because the XML's own file name is often wrong. They need not exist."""
    candidates = [folder / name for name in ("JPEGImages", *IMAGE_FOLDERS)]
    image_folder = next(filter(Path.is_dir, candidates), candidates[0])
    images = images_below(image_folder)
    image_of_name: dict[str, str | None] = {image.rpartition(".")[0]: image for image in images}
    if inexact := [name for name in names if name not in image_of_name]:
        image_of_name |= ImageIndex(images).find_all(inexact, image_folder / "Annotations")
    annotations = annotations_of(folder)
    image_of_xml = {annotations[name]: image_of_name[name] or f"{name}.jpg" for name in names}
    return _read_all(image_folder, image_of_xml, folder / "Annotations")


def _read_all(root: Path, image_of_xml: dict[Path, str], source: Path) -> Records:
    log = ObjectLog(source)
    odd_files = UnusableRows(f"XML files in {source}")

    def read_each() -> Iterator[Record]:
        for file, image in progress(image_of_xml.items(), "Reading VOC"):
            with odd_files.skipping():
                yield read_xml(file, image, log)

    records = Records.pack(root, read_each())
    odd_files.settle(len(image_of_xml))
    log.report()
    return records


def has_usual_loose_files(folder: Path) -> bool:
    """Whether there are XML files without lists, where labelImg leaves them."""
    places = (folder, folder / "Annotations", folder / "annotations", folder / "images")
    return any(_may_be_voc(file) for place in places for file in place.glob("[!.]*.[xX][mM][lL]"))


def has_loose_files(folder: Path) -> bool:
    """Whether there are any, also in batches, as in images/monday/a.xml."""
    places = [folder, *subfolders(folder / "images"), *subfolders(folder / "Annotations")]
    return any(_may_be_voc(file) for place in places for file in annotation_candidates(place, ".xml"))


def _may_be_voc(file: Path) -> bool:
    """False for another program's XML. True for a broken file, so that the reader says what is wrong with it."""
    first_tag = _FIRST_TAG.search(read_head(file))
    return first_tag is None or first_tag[1] == b"annotation"


def read_loose(folder: Path) -> Records:
    """All XML files below a folder, each with the image of its name."""
    all_xml = sorted(folder / file for file in files_below(folder) if file.lower().endswith(".xml"))
    files = list(filter(_may_be_voc, all_xml))
    if others := sorted(set(all_xml) - set(files)):
        note(f"{len(others):,} XML files are not VOC annotations, and are passed over. The first: {others[0]}")
    images = images_below(folder)
    image_of_xml = _match_images(folder, files, images)

    unlabelled = sorted(set(images) - set(image_of_xml.values()))
    if unlabelled:
        note(f"{len(unlabelled):,} images have no XML file, and are not used. The first: {folder / unlabelled[0]}")
    text_files = [(folder / image).with_suffix(".txt") for image in unlabelled]
    if labels := list(filter(holds_labels, text_files)):
        warn(f"{len(labels):,} images have YOLO labels in place of XML, such as {labels[0]}. Use one format for all.")
    return _read_all(folder, dict(sorted(image_of_xml.items())), folder)


def _match_images(folder: Path, files: list[Path], images: list[str]) -> dict[Path, str]:
    """The image of each XML file. Of two files for one image, that in the more usual place counts."""
    images_by_stem: dict[str, list[str]] = {}
    for name in images:
        images_by_stem.setdefault(shared_stem(name), []).append(name)
    index = ImageIndex(images)

    def images_with_stem_of(file: Path) -> list[str]:
        return images_by_stem.get(shared_stem(file.relative_to(folder).as_posix()), [])

    def unusualness(file: Path) -> tuple[bool, bool]:
        is_in_usual_folder = all(map(is_layout_folder, file.relative_to(folder).parts[:-1]))
        return not images_with_stem_of(file), not is_in_usual_folder

    xml_of_image: dict[str, Path] = {}
    problems = []
    for file in sorted(files, key=unusualness):
        candidates = images_with_stem_of(file)
        image = candidates[0] if len(candidates) == 1 else index.find(file.stem, file)
        if image is None:
            problems.append(f"{file} has no image of the same name.")
            image = f"{file.stem}.jpg"  # the integrity check leaves it out, or stops the run if there are many
        if xml_of_image.setdefault(image, file) != file:
            problems.append(f"{file} is not used, because {xml_of_image[image]} describes {image} too.")
    if problems:
        note(f"{len(problems):,} XML files have no image of their own. {problems[0]}", problems)
    return {file: image for image, file in xml_of_image.items()}
