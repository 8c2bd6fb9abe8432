"""The datamodule of `experiment=rescore`: a detector's results with their ground truth. Images are optional."""

from pathlib import Path
from typing import Any, NamedTuple

from espalier.errors import UserError, some_of
from espalier.io.console import say
from espalier.io.findings import OddRows, note, skippable
from espalier.loading.data_sets import BoxData, Split
from espalier.loading.result_files import ResultFiles, image_key
from espalier.loading.splitting import Source, Splitter
from espalier.records import Protocol, Records, Splits
from espalier.settings.validation import Settings
from espalier.training.datamodule import BoxDataModule

from ..formats import coco, coco_layouts
from ..formats.results import read_results
from ..formats.voc import find_years
from ..formats.voc_splits import choose_year, read_lists
from ..reading.locate import find_set, named_folder
from ..reading.result_checks import check_against_truth
from ..sample.files import RESULTS_FOLDER, sample_root
from ..splits import Draw, hold_out


class ResultsSettings(Settings):
    root: str | None
    detections: str | None
    year: int | None
    draw: Draw


class Truth(NamedTuple):
    parts: list[Records]  # what the set offers for fitting and for the test, in that order
    ids: dict[str, str]  # of each image, by file
    category_ids: dict[str, str]
    protocol: Protocol


class ResultsDataModule(BoxDataModule):
    base_batch_size = batch_size = 256
    workers = 0

    def __init__(self, seed: int, splitter: Splitter, **settings: Any) -> None:
        super().__init__(splitter)
        given = ResultsSettings(**settings)
        if (given.root is None) != (given.detections is None):
            raise UserError("Name both the ground truth and the results: data.root=FOLDER data.detections=PATH")
        root = Path(given.root) if given.root else sample_root(splitter.cache)
        path = Path(given.detections) if given.detections else root / RESULTS_FOLDER
        truth = _read_truth(root, given.year, prefer_coco=path.suffix.lower() == ".json")
        classes = sorted(truth.category_ids or {name for records in truth.parts for name in records.classes})
        results = read_results(path, classes, truth.category_ids)

        truth = _with_ids_of_results(truth, results)
        _account_for_strays(path, truth, results)
        covered = set(map(image_key, set(results.images)))
        parts = [
            records
            for records in truth.parts
            if any(image_key(truth.ids[record.file]) in covered for record in records)
        ]
        for records in parts:
            candidates, _ = results.candidates([truth.ids[record.file] for record in records])
            with skippable():
                check_against_truth(path, records, candidates, classes, truth.category_ids)
        splits = splitter({"boxes": _source(parts, seed, given.draw)})["boxes"]
        named: dict[Split, Records] = {"val": splits.val, "test": splits.test}
        found = {
            split: results.candidates([truth.ids[record.file] for record in part])[0] for split, part in named.items()
        }
        for split, part in named.items():
            if not part.box_classes() or not len(found[split].scores):
                raise UserError(f"The {split} split has no boxes or no detections. {path} must cover more images.")
        splits = splits._replace(train=splits.train.take([]))
        self.data = BoxData(splits, tuple(classes), truth.protocol, truth.category_ids, found)

    def image_sets(self) -> dict[str, Splits]:
        return {}

    def describe(self) -> str:
        def line(purpose: str, split: Split) -> str:
            found = self.data.given[split]
            images, empty = len(found.starts) - 1, int((found.starts[1:] == found.starts[:-1]).sum())
            return f"{purpose}: {len(found.scores):,} detections in {images:,} images, of which {empty:,} have none."

        return line("To fit", "val") + "\n" + line("To test", "test")


def _source(parts: list[Records], seed: int, draw: Draw) -> Source:
    """A rescorer is fitted on the validation split, and has no training split."""
    *earlier, last = parts
    nothing = last.take([])
    if earlier:
        fitting = Records.join(earlier)
        return Source(nothing, fitting, last, lambda: Splits(nothing, fitting, last), has_images=False)

    def halve() -> Splits:
        say("The results cover one split. A seeded half of it fits the rescorers, and the other half is the test.")
        return Splits(nothing, *hold_out(last, len(last) // 2, seed, draw))

    return Source(last, None, None, halve, has_images=False)


def _with_ids_of_results(truth: Truth, results: ResultFiles) -> Truth:
    """A detector that was given only images, as Ultralytics' is, writes their names for their ids."""
    covered = set(map(image_key, set(results.images)))

    def matched(ids: dict[str, str]) -> int:
        keys = set(map(image_key, ids.values()))
        return len(covered & keys) if len(keys) == len(ids) else 0

    if covered <= set(map(image_key, truth.ids.values())):
        return truth
    stems = {file: Path(file).stem for file in truth.ids}
    names = {file: Path(file).name for file in truth.ids}
    ids = max(truth.ids, stems, names, key=matched)
    if ids is not truth.ids:
        note("The results name their images by file, not by id, and are matched so.")
    return truth._replace(ids=ids)


def _account_for_strays(path: Path, truth: Truth, results: ResultFiles) -> None:
    known = set(map(image_key, truth.ids.values()))
    strays = {image for image in set(results.images) if image_key(image) not in known}
    odd = OddRows(f"detections in {path}")
    for image in filter(strays.__contains__, results.images):
        odd.add(f"{path} has a detection in an image that the ground truth lacks: {image}.")
    if len(strays) == len(set(results.images)):
        raise UserError(
            f"{path} has results only for images that the ground truth lacks: {some_of(sorted(strays))}. "
            f"The ground truth has ids such as {some_of(truth.ids.values(), 3)}."
        )
    odd.settle(len(results.images))


def _read_truth(root: Path, year: int | None, prefer_coco: bool) -> Truth:
    if root.is_file():
        return _coco_truth([root])
    named_folder("data.root", str(root))
    if prefer_coco or not find_years(root):
        if folder := find_set(root, "coco", coco_layouts.official_files, "data.root"):
            return _coco_truth(list(coco_layouts.official_files(folder).values()))
        if not find_years(root) and (folder := find_set(root, "coco", coco_layouts.is_coco, "data.root")):
            return _coco_truth(list(coco_layouts.split_files(folder).values()))
    year, folder = choose_year(root, year)
    parts = [records for records in read_lists(folder) if records]
    ids = {record.file: Path(record.file).stem for records in parts for record in records}
    return Truth(parts, ids, {}, "voc2007" if year == 2007 else "voc")


def _coco_truth(files: list[Path]) -> Truth:
    sets = [coco.read_coco(file, file.parents[1] / file.stem.removeprefix("instances_")) for file in files]
    ids = {file: image for one in sets for file, image in one.image_ids.items()}
    if len(set(ids.values())) < sum(len(one.records) for one in sets) or sets[0].category_ids != sets[-1].category_ids:
        raise UserError(
            f"The ids in {some_of(map(str, files))} clash, so results cannot be matched. Name one file as data.root."
        )
    return Truth([one.records for one in sets], ids, sets[0].category_ids, "coco")
