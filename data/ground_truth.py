"""The ground truth that a detector's result files refer to, and matching the two by image id."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from espalier.errors import UserError, some_of
from espalier.io.findings import UnusableRows, note
from espalier.loading.result_files import ResultFiles, image_key, name_keys
from espalier.records import Candidates, Protocol, Records

from .box_sets import BoxSet
from .formats import coco, coco_layouts
from .formats.voc import find_years
from .formats.voc_splits import choose_year, protocol_of_year, read_lists
from .reading.locate import find_set, named_folder


class GroundTruth(NamedTuple):
    parts: list[Records]  # those of training, validation and test that the set has, in that order
    image_ids: dict[str, str]  # by file
    category_ids: dict[str, str]  # by class. VOC has none
    protocol: Protocol
    classes: list[str]  # sorted
    supercategories: Mapping[str, str]

    @classmethod
    def from_box_set(cls, box_set: BoxSet) -> GroundTruth:
        """As in VOC, an image's id is its file's name without the suffix."""
        parts = [records for records in box_set.parts if records]
        image_ids = {record.file: Path(record.file).stem for records in parts for record in records}
        classes = sorted(box_set.category_ids or {name for records in parts for name in records.classes})
        return cls(parts, image_ids, dict(box_set.category_ids), box_set.protocol, classes, box_set.supercategories)

    @property
    def ids_are_names(self) -> bool:
        return all(image_key(image) in name_keys(file) for file, image in self.image_ids.items())

    def detections_in(self, records: Records, results: ResultFiles) -> Candidates:
        candidates, _ = results.candidates([self.image_ids[record.file] for record in records])
        return candidates

    def parts_covered_by(self, results: ResultFiles) -> list[Records]:
        """The parts in which there is any detection."""
        keys = _keys_in(results)

        def is_covered(records: Records) -> bool:
            return any(image_key(self.image_ids[record.file]) in keys for record in records)

        return list(filter(is_covered, self.parts))


def read_ground_truth(root: Path, year: int | None, results: Path) -> GroundTruth:
    """`root` is a COCO file, or a folder with a COCO or a VOC set. Where it has both, the form of `results` decides."""
    prefer_coco = results.suffix.lower() == ".json"
    if root.is_file():
        return _read_coco_files([root])
    named_folder("data.root", str(root))
    has_voc = bool(find_years(root))
    if (prefer_coco or not has_voc) and (folder := find_set(root, "coco", coco_layouts.official_files, "data.root")):
        return _read_coco_files(list(coco_layouts.official_files(folder).values()))
    if not has_voc and (folder := find_set(root, "coco", coco_layouts.is_coco, "data.root")):
        return _read_coco_files(list(coco_layouts.split_files(folder).values()))
    year, folder = choose_year(root, year)
    return GroundTruth.from_box_set(BoxSet(*read_lists(folder), protocol_of_year(year)))


def _read_coco_files(files: list[Path]) -> GroundTruth:
    parts = []
    image_ids: dict[str, str] = {}
    category_ids = []
    for file in files:
        coco_set = coco.read_coco(file, file.parent)
        parts.append(replace(coco_set.records, root=_image_folder(file.absolute(), coco_set.records)))
        image_ids |= coco_set.image_ids
        category_ids.append(coco_set.category_ids)
    images_share_ids = len(set(image_ids.values())) < sum(map(len, parts))
    if images_share_ids or category_ids[0] != category_ids[-1]:
        raise UserError(
            f"The ids in {some_of(map(str, files))} clash, so results cannot be matched. Name one file as data.root."
        )
    return GroundTruth(parts, image_ids, category_ids[0], "coco", sorted(category_ids[0]), coco_set.supercategories)


def _image_folder(file: Path, records: Records) -> Path:
    """The images need not exist. Where they do, the report shows them."""
    names = [record.file for record in records.take(range(min(len(records), coco_layouts.PROBED_IMAGES)))]
    folders = (coco_layouts.usual_image_folder(folder, file, names) for folder in file.parents[:2])
    return next(filter(None, folders), file.parent)


def match_image_ids(path: Path, truth: GroundTruth, results: ResultFiles) -> GroundTruth:
    """The ground truth with the image ids that the results in `path` use. Results for other images are counted."""
    truth = _with_best_ids(truth, results)
    known_keys = set(map(image_key, truth.image_ids.values()))
    images = set(results.images)
    unknown = {image for image in images if image_key(image) not in known_keys}
    if unknown == images:
        raise UserError(
            f"{path} has results only for images that the ground truth lacks: {some_of(sorted(unknown))}. "
            f"The ground truth has ids such as {some_of(truth.image_ids.values(), 3)}."
        )
    odd_rows = UnusableRows(f"detections in {path}")
    for image in results.images:
        if image in unknown:
            odd_rows.add(f"{path} has a detection in an image that the ground truth lacks: {image}.")
    odd_rows.settle(len(results.images))
    return truth


def _with_best_ids(truth: GroundTruth, results: ResultFiles) -> GroundTruth:
    """A detector that was given only images, as Ultralytics' is, writes their names in place of their ids."""
    result_keys = _keys_in(results)
    if result_keys <= set(map(image_key, truth.image_ids.values())):
        return truth

    def match_count(image_ids: dict[str, str]) -> int:
        keys = set(map(image_key, image_ids.values()))
        are_distinct = len(keys) == len(image_ids)
        return len(result_keys & keys) if are_distinct else 0

    stems = {file: Path(file).stem for file in truth.image_ids}
    names = {file: Path(file).name for file in truth.image_ids}
    best_ids = max(truth.image_ids, stems, names, key=match_count)
    if best_ids is not truth.image_ids:
        note("The results name their images by file, not by id, and are matched so.")
    return truth._replace(image_ids=best_ids)


def _keys_in(results: ResultFiles) -> set[str]:
    return set(map(image_key, set(results.images)))
