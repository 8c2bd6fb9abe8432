"""The splits with which `espalier check ckpt=` gets a prediction for each image from a model that has not seen it."""

from collections.abc import Mapping

import numpy as np

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.loading.identities import Identified
from espalier.loading.splitters import recorded_in
from espalier.loading.splitting import Source, Splitter
from espalier.records import Records, Splits

VALIDATION_SPACING = 10  # every so manyth image validates. Only the stages of R-CNN and of the taggers use those


class NothingToCheckError(Exception):
    """No image belongs to this part."""


class CheckedPart(Splitter):
    """Its test split is a part of all images.

    Args:
        cache: For the integrity check.
        checkpoint: It knows which images its run learnt from.
        fold: Of those images. None stands for all the others, which the checkpoint itself can judge.
        fold_count: Into how many folds they are dealt.
    """

    def __init__(self, cache: Cache, checkpoint: Checkpoint, fold: int | None, fold_count: int) -> None:
        super().__init__(cache, recorded_in(checkpoint))
        self.fold = fold
        self.fold_count = fold_count
        if fold is None:
            self.used_splits = ("test",)

    def split(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        sets = {name: self._split(source) for name, source in sources.items()}
        if not any(splits.test for splits in sets.values()):
            raise NothingToCheckError
        return sets

    def _split(self, source: Source) -> Splits:
        parts, _ = self.identify(source, source.parts())
        images = Identified.join(list(parts.values()))
        is_seen = np.isin(images.identities, self._seen_identities(source))
        if self.fold is None:
            unseen = _where(images, ~is_seen)
            return Splits(images.records, unseen, unseen)

        # By identity, so that copies of an image share a fold.
        _, ranks = np.unique(images.identities[is_seen], return_inverse=True)
        is_checked = is_seen.copy()
        is_checked[is_seen] = ranks % self.fold_count == self.fold
        others = np.flatnonzero(~is_checked)
        if len(others) < 2:
            raise UserError(f"{images.records.root} has too few images for folds={self.fold_count}.")
        if not source.has_images:  # a rescorer is fitted on the validation split alone
            return Splits(*(images.records.take(rows) for rows in (others, others, np.flatnonzero(is_checked))))
        has_objects = np.isin(others, _rows_with_objects(images.records))
        val = others[np.argsort(~has_objects, kind="stable")][::VALIDATION_SPACING]  # so that it has an object
        train = np.setdiff1d(others, val)
        return Splits(images.records.take(train), images.records.take(val), _where(images, is_checked))

    def _seen_identities(self, source: Source) -> np.ndarray:
        if self.recorded.sets:
            return np.concatenate([self.recorded.trained_on(), self.recorded.images("val")])
        # An earlier release did not record them. Only a set's own test split is sure to be unseen.
        parts, _ = self.identify(source, {split: part for split, part in source.parts().items() if split != "test"})
        return np.concatenate([part.identities for part in parts.values()])


def _where(images: Identified, mask: np.ndarray) -> Records:
    return images.records.take(np.flatnonzero(mask))


def _rows_with_objects(records: Records) -> np.ndarray:
    boxes = records.box_table()
    return boxes.images[~boxes.ignore]
