"""The datamodule of `experiment=rescore`: a detector's results with their ground truth. Pictures are optional."""

from pathlib import Path
from typing import Any, NamedTuple

from espalier.cache import Cache
from espalier.console import say
from espalier.data_sets import BoxData, Split
from espalier.datamodule import BoxDataModule
from espalier.errors import UserError, some_of
from espalier.records import Protocol, Records, Splits
from espalier.result_files import picture_key
from espalier.settings import Settings

from . import coco
from .locate import find_set, named_folder
from .results import read_results
from .sample.files import RESULTS_FOLDER, sample_root
from .splits import hold_out
from .voc import find_years
from .voc_splits import choose_year, read_lists


class ResultsSettings(Settings):
    root: str | None
    detections: str | None
    year: int | None


class Truth(NamedTuple):
    parts: list[Records]  # what the set offers for fitting and for the test, in that order
    ids: dict[str, str]  # of each picture, by file
    category_ids: dict[str, str]
    protocol: Protocol


class ResultsDataModule(BoxDataModule):
    base_batch_size = batch_size = 256
    workers = 0

    def __init__(self, seed: int, cache_dir: str | None, **settings: Any) -> None:
        super().__init__()
        given = ResultsSettings(**settings)
        if (given.root is None) != (given.detections is None):
            raise UserError("Name both the ground truth and the results: data.root=FOLDER data.detections=PATH")
        root = Path(given.root) if given.root else sample_root(Cache(cache_dir))
        path = Path(given.detections) if given.detections else root / RESULTS_FOLDER
        truth = _read_truth(root, given.year, prefer_coco=path.suffix.lower() == ".json")
        classes = sorted(truth.category_ids or {name for records in truth.parts for name in records.classes})
        results = read_results(path, classes, truth.category_ids)

        covered = set(map(picture_key, set(results.pictures)))
        if strays := covered - set(map(picture_key, truth.ids.values())):
            raise UserError(f"{path} has results for pictures that the ground truth lacks: {some_of(sorted(strays))}.")
        parts = [
            records
            for records in truth.parts
            if any(picture_key(truth.ids[record.file]) in covered for record in records)
        ]
        if len(parts) == 1:
            say("The results cover one split. A seeded half of it fits the rescorers, and the other half is the test.")
            parts = list(hold_out(parts[0], len(parts[0]) // 2, seed))
        elif len(parts) == 3:
            parts = [Records.pack(parts[0].root, (*parts[0], *parts[1])), parts[2]]
        named: dict[Split, Records] = {"val": parts[0], "test": parts[1]}
        found = {
            split: results.candidates([truth.ids[record.file] for record in part])[0] for split, part in named.items()
        }
        for split, part in named.items():
            if not part.box_classes() or not len(found[split].scores):
                raise UserError(f"The {split} split has no boxes or no detections. {path} must cover more pictures.")
        self.data = BoxData(
            Splits(parts[0].take([]), *parts), tuple(classes), truth.protocol, truth.category_ids, found
        )

    def picture_sets(self) -> dict[str, Splits]:
        return {}

    def describe(self) -> str:
        def line(purpose: str, split: Split) -> str:
            found = self.data.given[split]
            pictures, empty = len(found.starts) - 1, int((found.starts[1:] == found.starts[:-1]).sum())
            return (
                f"{purpose}: {len(found.scores):,} detections in {pictures:,} pictures, of which {empty:,} have none."
            )

        return line("To fit", "val") + "\n" + line("To test", "test")


def _read_truth(root: Path, year: int | None, prefer_coco: bool) -> Truth:
    if root.is_file():
        return _coco_truth([root])
    named_folder("data.root", str(root))
    coco_folder = find_set(root, "coco", coco.annotation_files, "data.root")
    if coco_folder and (prefer_coco or not find_years(root)):
        return _coco_truth(coco.annotation_files(coco_folder))
    year, folder = choose_year(root, year)
    parts = [records for records in read_lists(folder) if records]
    ids = {record.file: Path(record.file).stem for records in parts for record in records}
    return Truth(parts, ids, {}, "voc2007" if year == 2007 else "voc")


def _coco_truth(files: list[Path]) -> Truth:
    sets = [coco.read_coco(file, file.parents[1] / file.stem.removeprefix("instances_")) for file in files]
    ids = {file: picture for one in sets for file, picture in one.picture_ids.items()}
    if len(set(ids.values())) < sum(len(one.records) for one in sets) or sets[0].category_ids != sets[-1].category_ids:
        raise UserError(
            f"The ids in {some_of(map(str, files))} clash, so results cannot be matched. Name one file as data.root."
        )
    return Truth([one.records for one in sets], ids, sets[0].category_ids, "coco")
