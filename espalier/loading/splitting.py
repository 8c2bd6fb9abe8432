"""Which images a command trains on, validates on and tests on. A run records that by the images' content."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from espalier.errors import some_of
from espalier.io.cache import Cache
from espalier.io.class_names import coco_name
from espalier.loading.identities import NO_IDENTITIES, Identified
from espalier.loading.integrity import LeftOut, check_images
from espalier.metrics.caveats import Caveat
from espalier.records import Records, Splits

FEW_IMAGES = 50  # a metric of fewer images moves by many points with the choice of images


@dataclass(frozen=True)
class Source:
    """A data set as its reader gives it. Its parts are the splits that it brings itself."""

    train: Records
    val: Records | None
    test: Records | None
    draw: Callable[[], Splits]  # for a new run: the parts that the set has, and a seeded draw for those that it lacks
    has_images: bool = True  # False where the image files need not exist

    def parts(self) -> dict[str, Records]:
        parts = {"train": self.train, "val": self.val, "test": self.test}
        return {split: records for split, records in parts.items() if records}


class RecordedSet(NamedTuple):
    """What a checkpoint knows of one data set of its run. The arrays are by split, in the order of the run."""

    images: dict[str, np.ndarray]  # identities
    labelled: dict[str, np.ndarray]  # identities of the images together with their labels
    classes: list[str]  # of the training images

    def all_images(self) -> np.ndarray:
        return np.concatenate(list(self.images.values()))


class RecordedSplits(NamedTuple):
    """What a checkpoint knows of all data of its run."""

    sets: dict[str, RecordedSet]  # by name, such as boxes or labels
    inherited: np.ndarray  # further images that the weights of `init_from` were trained on

    def images(self, *splits: str) -> np.ndarray:
        """The identities in these splits, of all sets."""
        identities = [recorded.images[split] for recorded in self.sets.values() for split in splits]
        return np.concatenate([NO_IDENTITIES, *identities])

    def trained_on(self) -> np.ndarray:
        return np.concatenate([self.images("train"), self.inherited])

    def state_dict(self) -> dict[str, Any]:
        sets = {
            name: [_as_tensors(recorded.images), _as_tensors(recorded.labelled), recorded.classes]
            for name, recorded in self.sets.items()
        }
        return {"sets": sets, "inherited": torch.from_numpy(self.inherited)}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> RecordedSplits:
        sets = {
            name: RecordedSet(_as_arrays(images), _as_arrays(labelled), classes)
            for name, (images, labelled, classes) in state["sets"].items()
        }
        return cls(sets, _as_array(state["inherited"]))


NOTHING_RECORDED = RecordedSplits({}, NO_IDENTITIES)


def _as_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {split: torch.from_numpy(array) for split, array in arrays.items()}


def _as_arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {split: _as_array(tensor) for split, tensor in tensors.items()}


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.numpy().copy()  # the tensor is mapped from a checkpoint file, which the run will replace


class Splitter:
    """Turns a datamodule's sources into splits, and remembers what it left out.

    This one only draws the splits, for commands that look at the data. `splitters` has those of `train` and `eval`.
    """

    used_splits: tuple[str, ...] = Splits._fields  # those whose images the command reads
    is_own_validation = False  # whether the images to score are those that the run validated on

    def __init__(self, cache: Cache | None = None, recorded: RecordedSplits = NOTHING_RECORDED) -> None:
        self.cache = cache or Cache()
        self.recorded = recorded
        self.left_out: list[LeftOut] = []
        self.splits: dict[str, Splits] = {}

    def __call__(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        """The splits of each set, by its name, such as boxes or labels."""
        self.splits = self.split(sources)
        return self.splits

    def split(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        return {name: source.draw() for name, source in sources.items()}

    def identify(self, source: Source, parts: Mapping[str, Records]) -> tuple[dict[str, Identified], list[LeftOut]]:
        """The usable images of some parts of a source, with their identities, and the images that cannot be used."""
        if source.has_images:
            return check_images(parts, self.cache)
        return {split: Identified.by_name(records) for split, records in parts.items()}, []

    def caveats(self, split: str) -> list[Caveat]:
        """What limits the metrics of a split."""
        scored = {name: getattr(splits, split) for name, splits in self.splits.items()}
        image_counts = [len(records) for records in scored.values()]
        caveats = []
        if (fewest := min(image_counts, default=FEW_IMAGES)) < FEW_IMAGES:
            caveats.append(Caveat("few_images", 1, f"Only {fewest} images were scored for some of these metrics."))

        trained_classes: set[str] = set()
        unscored_classes: set[str] = set()
        for name in scored.keys() & self.recorded.sets.keys():
            classes = set(self.recorded.sets[name].classes)
            trained_classes |= classes
            scored_classes = set(map(coco_name, scored[name].all_classes()))  # VOC's sofa is scored as COCO's couch
            unscored_classes |= {label for label in classes if coco_name(label) not in scored_classes}
        if unscored_classes:
            text = f"No scored image has {some_of(sorted(unscored_classes))}, so the metrics do not cover that."
            caveats.append(Caveat("classes_left_out", len(unscored_classes) / len(trained_classes), text))

        if count := sum(image.split == split for image in self.left_out):
            share = count / (count + sum(image_counts))
            caveats.append(Caveat("pictures_left_out", share, f"Images of this split that were left out: {count:,}."))
        return caveats
