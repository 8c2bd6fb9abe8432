"""The datamodule of R-CNN: VOC's images with boxes. The method cuts its own regions out of them."""

from typing import Any, Literal

from pydantic import PositiveInt

from espalier.loading.batch_size import LoaderSettings
from espalier.loading.data_sets import BoxData
from espalier.loading.splitting import Source, Splitter
from espalier.records import Records
from espalier.training.datamodule import BoxDataModule

from ..formats.voc_splits import choose_year, protocol_of_year, read_lists
from ..plug_ins import CustomReaderSettings
from ..reading.locate import named_folder
from ..reading.parts import Parts
from ..sample.files import sample_root
from ..splits import SplitSettings, describe_splits, hold_out, require_boxes


class VocSettings(LoaderSettings, SplitSettings, CustomReaderSettings):
    root: str | None
    year: int | None
    split: Literal["official", "halves"]
    limit: PositiveInt | None


class VocDataModule(BoxDataModule):
    def __init__(self, seed: int, splitter: Splitter, **config: Any) -> None:
        super().__init__(splitter)
        self.seed = seed
        self.settings = settings = VocSettings(**config)

        folder = named_folder("data.root", settings.root) or sample_root(splitter.cache)
        if custom_reader := settings.build_reader():
            box_set = custom_reader(folder, settings.year)
            parts = box_set.parts.apply(lambda records: records.take(range(len(records))[: settings.limit]))
            protocol = box_set.protocol
            category_ids = dict(box_set.category_ids)
        else:
            year, folder = choose_year(folder, settings.year)
            parts = read_lists(folder, settings.limit)
            protocol = protocol_of_year(year)
            category_ids = {}

        splits = splitter({"boxes": self._source(parts)})["boxes"]
        require_boxes(splits, folder, splitter.used_splits)
        classes = {name for records in splits for name in records.box_classes()}
        self.data = BoxData(splits, tuple(sorted(classes)), protocol, category_ids)
        self.configure_loaders(settings)

    def _source(self, parts: Parts) -> Source:
        if self.settings.split == "official":
            return self.settings.source(*parts, self.seed)
        all_images = Records.join([part for part in parts if part])
        train, test = hold_out(all_images, len(all_images) // 2, self.seed, self.settings.draw)
        halves = self.settings.source(train, None, test, self.seed)
        return Source(all_images, None, None, halves.draw)  # the halves are drawn, and not parts of the set's own

    def describe(self) -> str:
        return describe_splits("Boxes", self.data.splits) + f"\nClasses: {len(self.data.classes):,} with boxes."
