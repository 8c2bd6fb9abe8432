"""The datamodule of R-CNN: VOC's images with boxes. The method cuts its own regions out of them."""

from typing import Any, Literal

from pydantic import PositiveInt

from espalier.loading.batch_size import LoaderSettings
from espalier.loading.data_sets import BoxData
from espalier.loading.splitting import Source, Splitter
from espalier.records import Records
from espalier.training.datamodule import BoxDataModule

from ..formats.voc_splits import choose_year, read_lists
from ..reading.locate import named_folder
from ..sample.files import sample_root
from ..splits import SplitSettings, check_boxes, describe_splits, hold_out


class VocSettings(LoaderSettings, SplitSettings):
    root: str | None
    year: int | None
    split: Literal["official", "halves"]
    limit: PositiveInt | None


class VocDataModule(BoxDataModule):
    def __init__(self, seed: int, splitter: Splitter, **settings: Any) -> None:
        super().__init__(splitter)
        given = VocSettings(**settings)
        year, folder = choose_year(named_folder("data.root", given.root) or sample_root(splitter.cache), given.year)
        train, val, test = read_lists(folder, given.limit)
        if given.split == "halves":
            everything = Records.join([part for part in (train, val, test) if part])
            train, test = hold_out(everything, len(everything) // 2, seed, given.draw)
            source = Source(everything, None, None, given.source(train, None, test, seed).draw)
        else:
            source = given.source(train, val, test, seed)
        splits = splitter({"boxes": source})["boxes"]
        check_boxes(splits, folder, splitter.used_splits)
        classes = sorted({name for records in splits for name in records.box_classes()})
        self.data = BoxData(splits, tuple(classes), "voc2007" if year == 2007 else "voc")
        self.seed = seed
        self.configure_loaders(given)

    def describe(self) -> str:
        return describe_splits("Boxes", self.data.splits) + f"\nClasses: {len(self.data.classes):,} with boxes."
