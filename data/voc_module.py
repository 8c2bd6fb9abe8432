"""The datamodule of R-CNN: VOC's pictures with boxes. The method cuts its own regions out of them."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from espalier.batch_size import LoaderSettings
from espalier.cache import Cache
from espalier.data_sets import BoxData
from espalier.datamodule import BoxDataModule
from espalier.records import Records, Splits

from .locate import named_folder
from .sample.files import sample_root
from .splits import check_boxes, describe_splits, hold_out, make_splits
from .voc_splits import choose_year, read_lists


class VocSettings(LoaderSettings):
    root: str | None
    year: int | None
    split: Literal["official", "halves"]
    val_share: Annotated[float, Field(gt=0, lt=0.5)]
    limit: PositiveInt | None


class VocDataModule(BoxDataModule):
    def __init__(self, seed: int, cache_dir: str | None, **settings: Any) -> None:
        super().__init__()
        given = VocSettings(**settings)
        year, folder = choose_year(named_folder("data.root", given.root) or sample_root(Cache(cache_dir)), given.year)
        train, val, test = read_lists(folder, given.limit)
        if given.split == "halves":
            everything = Records.pack(train.root, (record for part in (train, val, test) for record in part or ()))
            (train, test), val = hold_out(everything, len(everything) // 2, seed), None
        splits = Splits(train, val, test) if val and test else make_splits(train, test, given.val_share, seed)
        check_boxes(splits, folder)
        classes = sorted({name for records in splits for name in records.box_classes()})
        self.data = BoxData(splits, tuple(classes), "voc2007" if year == 2007 else "voc")
        self.seed = seed
        self.configure_loaders(given)

    def describe(self) -> str:
        return describe_splits("Boxes", self.data.splits) + f"\nClasses: {len(self.data.classes):,} with boxes."
