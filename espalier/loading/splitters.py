"""The splits of a new run, of a resumed one, and of `eval`. None of them scores an image that was trained on."""

from collections.abc import Mapping

import numpy as np

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.io.console import say
from espalier.loading.data_problems import box_problems
from espalier.loading.identities import Identified
from espalier.loading.integrity import LeftOut, too_many
from espalier.loading.splitting import NOTHING_RECORDED, RecordedSet, RecordedSplits, Source, Splitter
from espalier.records import Records, Splits

type IdentifiedSplits = dict[str, Identified]  # by split


def for_training(cache: Cache, resumed: Checkpoint | None, init_from: Checkpoint | None) -> Splitter:
    if resumed and "splits" in resumed.data:
        return ResumedSplits(cache, recorded_in(resumed))
    return NewSplits(cache, recorded_in(init_from))


def for_scoring(cache: Cache, checkpoint: Checkpoint, split: str) -> Splitter:
    if "splits" not in checkpoint.data and checkpoint.config["data"].get("draw") == "plain":
        return RedrawnSplit(cache, split)
    return ScoredSplit(cache, recorded_in(checkpoint), split)


def recorded_in(checkpoint: Checkpoint | None) -> RecordedSplits:
    if checkpoint is None or "splits" not in checkpoint.data:
        return NOTHING_RECORDED
    return RecordedSplits.from_state_dict(checkpoint.data["splits"])


class NewSplits(Splitter):
    """Draws the splits and records them. It starts with the recorded splits of `init_from`, if there are any."""

    def split(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        earlier = self.recorded
        sets = {name: self._draw(source, earlier) for name, source in sources.items()}
        training_images = np.concatenate([splits["train"].identities for splits in sets.values()])

        seen = np.concatenate([training_images, earlier.trained_on()])
        for split in ("val", "test"):
            for splits in sets.values():
                splits[split] = self._without_seen(splits[split], seen, split)
            seen = np.concatenate([seen, *(splits[split].identities for splits in sets.values())])

        self.recorded = RecordedSplits(
            sets={name: _record(splits) for name, splits in sets.items()},
            inherited=np.setdiff1d(earlier.trained_on(), training_images),
        )
        return {name: _records_of(splits) for name, splits in sets.items()}

    def _draw(self, source: Source, earlier: RecordedSplits) -> IdentifiedSplits:
        splits, unusable = self.identify(source, source.draw()._asdict())
        self.left_out += unusable
        train = splits["train"].records
        if problems := list(box_problems(train, train.sizes)):
            say(f"{len(problems):,} training boxes are empty or reach outside their images. The first: {problems[0]}")

        drawn = [split for split in ("val", "test") if split not in source.parts()]
        if not drawn:
            return splits
        return _keeping_earlier_splits(splits, ["train", *drawn], earlier)

    def _without_seen(self, images: Identified, seen: np.ndarray, split: str) -> Identified:
        copies = images.among(seen).records
        if not copies:
            return images
        if len(copies) == len(images.records):
            raise UserError(
                f"Every {split} image, such as {copies.path(0)}, is also one that the model learns or validates on. "
                "Give that split images of its own."
            )
        self.left_out += _left_out_as_copies(copies, split)
        say(f"Left out {len(copies):,} {split} images that are not new to the model, such as {copies.path(0)}.")
        return images.without(seen)


def _keeping_earlier_splits(splits: IdentifiedSplits, drawn: list[str], earlier: RecordedSplits) -> IdentifiedSplits:
    """Within the `drawn` splits, move each image back to the split that it had in the run of `init_from`.

    Otherwise most of a new test split might be images that the weights were trained on.
    """
    known = earlier.images(*drawn)
    if not np.isin(splits["train"].identities, known).any():
        return splits
    pool = Identified.join([splits[split] for split in drawn])
    rearranged = {}
    for split in drawn:
        new_images = splits[split].without(known)
        earlier_images = pool.among(earlier.images(split))
        rearranged[split] = Identified.join([new_images, earlier_images])
    if not all(images.records for images in rearranged.values()):
        return splits
    return splits | rearranged


class RedrawnSplit(NewSplits):
    """For `eval` of a checkpoint that did not record its splits. They are drawn again, as its run drew them."""

    used_splits = ("test",)

    def __init__(self, cache: Cache, scored_split: str) -> None:
        super().__init__(cache)
        self.scored_split = scored_split
        self.is_own_validation = scored_split == "val"

    def split(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        if not all(source.test for source in sources.values()):
            say(
                "This checkpoint is of an earlier release, which did not record its splits. They are drawn again by "
                "file name, so the metrics hold only if no image has been moved, added or renamed."
            )
        sets = super().split(sources)
        self.left_out = [LeftOut("test", image.reason) for image in self.left_out if image.split == self.scored_split]
        return {name: splits._replace(test=getattr(splits, self.scored_split)) for name, splits in sets.items()}


class ResumedSplits(Splitter):
    """The recorded splits, in their order, wherever the files now lie. Other data is refused."""

    def split(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        if not self.recorded.sets:  # debug=memorise
            return super().split(sources)
        if changed := sources.keys() ^ self.recorded.sets.keys():
            raise UserError(f"The run's {min(changed)} have come or gone since it began. Choose another run.dir.")
        return {name: self._find_again(source, self.recorded.sets[name]) for name, source in sources.items()}

    def _find_again(self, source: Source, recorded: RecordedSet) -> Splits:
        identified, unusable = self.identify(source, source.parts())
        self.left_out += unusable
        parts = list(identified.values())
        keys_of_parts = [part.labelled_identities() for part in parts]

        expected = np.concatenate(list(recorded.labelled.values()))
        missing = int(np.isin(expected, np.concatenate(keys_of_parts), invert=True).sum())
        new = sum(len(part.without(recorded.all_images()).records) for part in parts)
        change = f"{missing:,} of the run's {len(expected):,} images are gone or have other labels, and {new:,} are new"
        if too_many(max(missing, new), len(expected)):
            raise UserError(
                f"The run began on other data than {parts[0].records.root}: {change}. Name the same data, or choose "
                "another run.dir and start from this run's weights with init_from."
            )
        if missing or new:
            say(f"{change}. The run goes on without them.")
        return _records_of({split: _look_up(keys, parts, keys_of_parts) for split, keys in recorded.labelled.items()})


class ScoredSplit(Splitter):
    """For `eval`. The images to score take the place of the test split."""

    used_splits = ("test",)

    def __init__(self, cache: Cache, recorded: RecordedSplits, scored_split: str) -> None:
        super().__init__(cache, recorded)
        self.scored_split = scored_split

    def split(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        sets = {}
        for name, source in sources.items():
            scored = (self._own_validation(source) or self._held_out(source)).records
            sets[name] = Splits(source.train, source.val or source.test or scored, scored)
        self.left_out = [LeftOut("test", image.reason) for image in self.left_out]
        return sets

    def _identify_part(self, source: Source, split: str) -> tuple[Identified, list[LeftOut]]:
        identified, unusable = self.identify(source, {split: source.parts()[split]})
        return identified[split], unusable

    def _own_validation(self, source: Source) -> Identified | None:
        """The run's validation images, if they are asked for and most of them are here."""
        if self.scored_split != "val":
            return None
        for split in reversed(source.parts()):  # the training part is the slowest to read
            part, _ = self._identify_part(source, split)
            if (validation_images := self._validation_images_in(part)) is not None:
                self.is_own_validation = True
                return part.among(validation_images)
        return None

    def _validation_images_in(self, part: Identified) -> np.ndarray | None:
        """The recorded validation images of one of the run's sets, if `part` holds most of them."""
        for recorded in self.recorded.sets.values():
            if _holds_most(part, recorded.images["val"]):
                return recorded.images["val"]
        return None

    def _held_out(self, source: Source) -> Identified:
        """The set's own part for this purpose, or the run's drawn test split, or else all that the run has not seen."""
        split = next(split for split in (self.scored_split, "test", "train") if split in source.parts())
        part, unusable = self._identify_part(source, split)
        if split == "train" and self.scored_split == "test" and (test_images := self._drawn_test(part)):
            return test_images  # an unusable image has no identity, so it counts only if it is missed there
        self.left_out += unusable

        seen = np.concatenate([self.recorded.trained_on(), self.recorded.images("val")])
        unseen = part.without(seen)
        if not unseen.records:
            raise UserError(f"The run trained or validated on every image in {part.records.root}. Name other images.")
        if seen_count := len(part.records) - len(unseen.records):
            say(f"{seen_count:,} images in {part.records.root} are not scored: the run trained or validated on them.")
        # Where the run drew its validation images from this very part, as from ImageNet's, they are no copies.
        if split != "train" and self._validation_images_in(part) is None:
            self.left_out += _left_out_as_copies(part.among(seen).records, split)
        return unseen

    def _drawn_test(self, part: Identified) -> Identified | None:
        """The run's test images, if `part` is the set that they were drawn from."""
        for recorded in self.recorded.sets.values():
            test_images = part.among(recorded.images["test"])
            if not test_images.records or not _holds_most(part, recorded.all_images()):
                continue
            if new_count := len(part.without(self.recorded.images(*Splits._fields)).records):
                say(f"This is the run's own set, so its test images are scored. {new_count:,} new images are not.")
            for _ in np.setdiff1d(recorded.images["test"], test_images.identities):
                self.left_out.append(LeftOut("test", "One of the run's test images is no longer in the set."))
            return test_images
        return None


def _left_out_as_copies(records: Records, split: str) -> list[LeftOut]:
    return [LeftOut(split, f"{records.path(row)} is also an image of an earlier split.") for row in range(len(records))]


def _holds_most(part: Identified, identities: np.ndarray) -> bool:
    return int(np.isin(identities, part.identities).sum()) > len(identities) / 2


def _look_up(wanted_keys: np.ndarray, parts: list[Identified], keys_of_parts: list[np.ndarray]) -> Identified:
    """The images that have the `wanted_keys`, in that order. A key that no part has is passed over."""
    matches = []
    positions = []  # of each match among the wanted keys
    is_missing = np.ones(len(wanted_keys), bool)
    for part, keys in zip(parts, keys_of_parts, strict=True):
        order = np.argsort(keys, kind="stable")
        nearest = np.searchsorted(keys, wanted_keys, sorter=order).clip(max=len(keys) - 1)
        rows = order[nearest]
        is_match = is_missing & (keys[rows] == wanted_keys)
        matches.append(part.take(rows[is_match]))
        positions.append(np.flatnonzero(is_match))
        is_missing &= ~is_match
    return Identified.join(matches).take(np.argsort(np.concatenate(positions)))


def _record(splits: IdentifiedSplits) -> RecordedSet:
    fitted_on = splits["train"].records or splits["val"].records  # a rescorer has no training split
    return RecordedSet(
        images={split: images.identities for split, images in splits.items()},
        labelled={split: images.labelled_identities() for split, images in splits.items()},
        classes=sorted(fitted_on.all_classes()),
    )


def _records_of(splits: IdentifiedSplits) -> Splits:
    return Splits(splits["train"].records, splits["val"].records, splits["test"].records)
