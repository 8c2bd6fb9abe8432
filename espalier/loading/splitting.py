"""Which images a command trains on, validates on and tests on. A run records that by the images' content."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from espalier.errors import some_of
from espalier.io.cache import Cache
from espalier.loading.identities import Identified
from espalier.loading.integrity import LeftOut, screen
from espalier.metrics.caveats import Caveat
from espalier.records import Records, Splits

FEW_IMAGES = 50  # a metric of fewer moves by many points with the choice of images
NONE = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Source:
    """A data set as its reader gives it."""

    train: Records
    val: Records | None
    test: Records | None
    draw: Callable[[], Splits]  # for a new run: the parts that the set has, and a seeded draw for those that it lacks
    has_images: bool = True

    def parts(self) -> dict[str, Records]:
        given = {"train": self.train, "val": self.val, "test": self.test}
        return {name: records for name, records in given.items() if records}


class RecordedSet(NamedTuple):
    """What a checkpoint knows of one set of its run. The arrays are by split, in the order of the run."""

    images: dict[str, np.ndarray]  # identities
    labelled: dict[str, np.ndarray]  # identities of the images together with their labels
    classes: list[str]  # of the training images


class RecordedSplits(NamedTuple):
    sets: dict[str, RecordedSet]
    inherited: np.ndarray  # further images that the weights of `init_from` had learnt from

    def images(self, *splits: str) -> np.ndarray:
        """Of all sets."""
        return np.concatenate([NONE, *(recorded.images[split] for recorded in self.sets.values() for split in splits)])

    def learnt(self) -> np.ndarray:
        return np.concatenate([self.images("train"), self.inherited])

    def state_dict(self) -> dict[str, Any]:
        sets = {
            name: [_each(torch.from_numpy, images), _each(torch.from_numpy, labelled), classes]
            for name, (images, labelled, classes) in self.sets.items()
        }
        return {"sets": sets, "inherited": torch.from_numpy(self.inherited)}

    @classmethod
    def from_state_dict(cls, plain: dict[str, Any]) -> RecordedSplits:
        sets = {
            name: RecordedSet(_each(_array, images), _each(_array, labelled), classes)
            for name, (images, labelled, classes) in plain["sets"].items()
        }
        return cls(sets, _array(plain["inherited"]))


NOTHING_RECORDED = RecordedSplits({}, NONE)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.numpy().copy()  # the tensor is mapped from a checkpoint, which the run will replace


def _each(convert: Callable[[Any], Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {split: convert(array) for split, array in arrays.items()}


class Splitter:
    """Turns a datamodule's sources into splits. This one only draws them, for commands that look at the data."""

    used_splits: tuple[str, ...] = Splits._fields
    is_own_validation = False  # whether the images to score are those that the run validated on

    def __init__(self, cache: Cache | None = None, recorded: RecordedSplits = NOTHING_RECORDED) -> None:
        self.cache = cache or Cache()
        self.recorded = recorded
        self.left_out: list[LeftOut] = []
        self.splits: dict[str, Splits] = {}

    def __call__(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        """By the name of each set, such as boxes or labels."""
        self.splits = self.split(sources)
        return self.splits

    def split(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        return {name: source.draw() for name, source in sources.items()}

    def identify(self, source: Source, parts: Mapping[str, Records]) -> dict[str, Identified]:
        """Images that cannot be used are left out here."""
        if not source.has_images:
            return {name: Identified.by_name(records) for name, records in parts.items()}
        identified, left_out = screen(parts, self.cache)
        self.left_out += left_out
        return identified

    def caveats(self, split: str) -> list[Caveat]:
        """What limits the metrics of a split."""
        scored = {name: getattr(splits, split) for name, splits in self.splits.items()}
        caveats = []
        if (count := min(map(len, scored.values()), default=FEW_IMAGES)) < FEW_IMAGES:
            caveats.append(Caveat("few_images", 1, f"Only {count} images stand behind some of these figures."))

        trained: set[str] = set()
        missing: set[str] = set()
        for name in scored.keys() & self.recorded.sets.keys():
            trained.update(self.recorded.sets[name].classes)
            missing |= set(self.recorded.sets[name].classes) - scored[name].all_classes()
        if missing:
            text = f"No scored image has {some_of(sorted(missing))}, so the figures say nothing of finding that."
            caveats.append(Caveat("classes_left_out", len(missing) / len(trained), text))

        if unused := sum(own == split for own, _ in self.left_out):
            share = unused / (unused + sum(map(len, scored.values())))
            caveats.append(Caveat("pictures_left_out", share, f"Images of this split that were left out: {unused:,}."))
        return caveats
