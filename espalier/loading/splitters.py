"""The splits of a new run, of a resumed one, and of `eval`. In none is a scored image one that was learnt."""

from collections.abc import Mapping

import numpy as np

from espalier.checkpoints.checkpoint import Checkpoint
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.io.console import say
from espalier.loading.identities import Identified
from espalier.loading.integrity import LeftOut, box_faults, too_many
from espalier.loading.splitting import NONE, NOTHING_RECORDED, RecordedSet, RecordedSplits, Source, Splitter
from espalier.records import Records, Splits

Sides = dict[str, Identified]  # by split


def for_training(cache: Cache, resumed: Checkpoint | None, init_from: Checkpoint | None) -> Splitter:
    if resumed and "splits" in resumed.data:
        return ResumedSplits(cache, _recorded_in(resumed))
    return NewSplits(cache, _recorded_in(init_from))


def for_scoring(cache: Cache, checkpoint: Checkpoint, split: str) -> Splitter:
    if "splits" not in checkpoint.data and checkpoint.config["data"].get("draw") == "plain":
        return RedrawnSplit(cache, split)
    return ScoredSplit(cache, _recorded_in(checkpoint), split)


def _recorded_in(checkpoint: Checkpoint | None) -> RecordedSplits:
    if checkpoint is None or "splits" not in checkpoint.data:
        return NOTHING_RECORDED
    return RecordedSplits.from_state_dict(checkpoint.data["splits"])


class NewSplits(Splitter):
    """Draws the splits and records them. What it is given as recorded are those of `init_from`."""

    def split(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        earlier = self.recorded
        sets = {name: self._draw(source, earlier) for name, source in sources.items()}
        trained = np.concatenate([sides["train"].identities for sides in sets.values()])
        seen = np.concatenate([trained, earlier.learnt()])
        for split in ("val", "test"):
            for sides in sets.values():
                sides[split] = self._unseen(sides[split], seen, split)
            seen = np.concatenate([seen, *(sides[split].identities for sides in sets.values())])

        recorded = {name: _record(sides) for name, sides in sets.items()}
        self.recorded = RecordedSplits(recorded, np.setdiff1d(earlier.learnt(), trained))
        return {name: _splits(sides) for name, sides in sets.items()}

    def _draw(self, source: Source, earlier: RecordedSplits) -> Sides:
        sides = self.identify(source, source.draw()._asdict())
        train = sides["train"].records
        if faults := list(box_faults(train, train.sizes)):
            say(f"{len(faults):,} training boxes are empty or reach outside their images. The first: {faults[0]}")
        drawn = ["train", *(split for split in ("val", "test") if split not in source.parts())]
        known = earlier.images(*drawn)
        if len(drawn) == 1 or not np.isin(sides["train"].identities, known).any():
            return sides

        # An image keeps the side that it had, or most of the test split might be images that the weights know.
        pool = Identified.join([sides[split] for split in drawn])
        kept = {
            split: Identified.join([sides[split].without(known), pool.among(earlier.images(split))]) for split in drawn
        }
        return sides | kept if all(side.records for side in kept.values()) else sides

    def _unseen(self, side: Identified, seen: np.ndarray, split: str) -> Identified:
        copies = side.among(seen).records
        if not copies:
            return side
        if len(copies) == len(side.records):
            raise UserError(
                f"Every {split} image, such as {copies.path(0)}, is also one that the model learns or validates on. "
                "Give that split images of its own."
            )
        self.left_out += _as_copies(copies, split)
        say(f"Left out {len(copies):,} {split} images that are not new to the model, such as {copies.path(0)}.")
        return side.without(seen)


class RedrawnSplit(NewSplits):
    """For `eval` of a checkpoint that did not record its splits. They are drawn again, as its run drew them."""

    used_splits = ("test",)

    def __init__(self, cache: Cache, scored: str) -> None:
        super().__init__(cache)
        self.scored = scored
        self.is_own_validation = scored == "val"

    def split(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        if not all(source.test for source in sources.values()):
            say(
                "This checkpoint is of an earlier release, which did not record its splits. They are drawn again by "
                "file name, so the figures hold only if no image has been moved, added or renamed."
            )
        drawn = super().split(sources)
        self.left_out = [LeftOut("test", reason) for split, reason in self.left_out if split == self.scored]
        return {name: splits._replace(test=getattr(splits, self.scored)) for name, splits in drawn.items()}


class ResumedSplits(Splitter):
    """The recorded splits, in their order, wherever the files now lie. Other data is refused."""

    def split(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        if not self.recorded.sets:  # debug=memorise
            return super().split(sources)
        if changed := sources.keys() ^ self.recorded.sets.keys():
            raise UserError(f"The run's {min(changed)} have come or gone since it began. Choose another run.dir.")
        return {name: self._find_again(source, self.recorded.sets[name]) for name, source in sources.items()}

    def _find_again(self, source: Source, recorded: RecordedSet) -> Splits:
        parts = list(self.identify(source, source.parts()).values())
        present = [part.labelled_identities() for part in parts]
        expected = np.concatenate(list(recorded.labelled.values()))
        missing = int(np.isin(expected, np.concatenate(present), invert=True).sum())
        known = np.concatenate(list(recorded.images.values()))
        new = sum(len(part.without(known).records) for part in parts)
        change = f"{missing:,} of the run's {len(expected):,} images are gone or have other labels, and {new:,} are new"
        if too_many(max(missing, new), len(expected)):
            raise UserError(
                f"The run began on other data than {parts[0].records.root}: {change}. Name the same data, or choose "
                "another run.dir and start from this run's weights with init_from."
            )
        if missing or new:
            say(f"{change}. The run goes on without them.")

        return _splits({split: _in_order(wanted, parts, present) for split, wanted in recorded.labelled.items()})


class ScoredSplit(Splitter):
    """For `eval`. The images to score take the place of the test split."""

    used_splits = ("test",)

    def __init__(self, cache: Cache, recorded: RecordedSplits, scored: str) -> None:
        super().__init__(cache, recorded)
        self.scored = scored

    def split(self, sources: Mapping[str, Source]) -> dict[str, Splits]:
        splits = {}
        for name, source in sources.items():
            chosen = (self._own_validation(source) or self._held_out(source)).records
            splits[name] = Splits(source.train, source.val or source.test or chosen, chosen)
        self.left_out = [LeftOut("test", reason) for _, reason in self.left_out]
        return splits

    def _own_validation(self, source: Source) -> Identified | None:
        """The run's validation images, if they are asked for and most of them are here."""
        if self.scored != "val":
            return None
        for name, records in reversed(source.parts().items()):  # the training part is the slowest to look at
            before = len(self.left_out)
            part = self.identify(source, {name: records})[name]
            del self.left_out[before:]
            for recorded in self.recorded.sets.values():
                if _holds_most(part, recorded.images["val"]):
                    self.is_own_validation = True
                    return part.among(recorded.images["val"])
        return None

    def _held_out(self, source: Source) -> Identified:
        """The set's own part for this purpose, or the run's drawn test split, or else all that the run has not seen."""
        parts = source.parts()
        name = next(name for name in (self.scored, "test", "train") if name in parts)
        before = len(self.left_out)
        part = self.identify(source, {name: parts[name]})[name]
        if name == "train" and self.scored == "test" and (drawn := self._drawn_test(part)):
            del self.left_out[before:]  # an image that cannot be read has no identity, and so no side
            self._note_gone(*drawn)
            return drawn[1]

        seen = np.concatenate([self.recorded.learnt(), self.recorded.images("val")])
        unseen = part.without(seen)
        if not unseen.records:
            raise UserError(f"The run trained or validated on every image in {part.records.root}. Name other images.")
        if count := len(part.records) - len(unseen.records):
            say(f"{count:,} images in {part.records.root} are not scored: the run trained or validated on them.")
        # Where the run drew its validation images from this very part, as from ImageNet's, they are no copies.
        is_shared = any(_holds_most(part, recorded.images["val"]) for recorded in self.recorded.sets.values())
        if name != "train" and not is_shared:
            self.left_out += _as_copies(part.among(seen).records, name)
        return unseen

    def _drawn_test(self, part: Identified) -> tuple[np.ndarray, Identified] | None:
        """If these are mostly the run's own images: its test images as recorded, and as far as they are here."""
        for recorded in self.recorded.sets.values():
            found = part.among(recorded.images["test"])
            if found.records and _holds_most(part, np.concatenate(list(recorded.images.values()))):
                if new := len(part.without(self.recorded.images(*Splits._fields)).records):
                    say(f"This is the run's own set, so its test images are scored. {new:,} new images are not.")
                return recorded.images["test"], found
        return None

    def _note_gone(self, expected: np.ndarray, found: Identified) -> None:
        gone = len(np.setdiff1d(expected, found.identities))
        self.left_out += [LeftOut("test", "One of the run's test images is no longer in the set.")] * gone


def _as_copies(records: Records, split: str) -> list[LeftOut]:
    return [LeftOut(split, f"{records.path(row)} is also an image of an earlier split.") for row in range(len(records))]


def _holds_most(part: Identified, identities: np.ndarray) -> bool:
    return 2 * int(np.isin(identities, part.identities).sum()) > len(identities)


def _in_order(wanted: np.ndarray, parts: list[Identified], present: list[np.ndarray]) -> Identified:
    """The images that have the `wanted` keys, in that order. `present` are the keys of each part."""
    pieces, places = [], []
    is_open = np.ones(len(wanted), bool)
    for part, keys in zip(parts, present, strict=True):
        order = np.argsort(keys, kind="stable")
        rows = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
        is_here = is_open & (keys[rows] == wanted)
        pieces.append(part.take(rows[is_here]))
        places.append(np.flatnonzero(is_here))
        is_open &= ~is_here
    return Identified.join(pieces).take(np.argsort(np.concatenate([NONE, *places])))


def _record(sides: Sides) -> RecordedSet:
    images = {split: side.identities for split, side in sides.items()}
    labelled = {split: side.labelled_identities() for split, side in sides.items()}
    learnt = sides["train"].records or sides["val"].records  # a rescorer has no training split
    return RecordedSet(images, labelled, sorted(learnt.all_classes()))


def _splits(sides: Sides) -> Splits:
    return Splits(**{split: side.records for split, side in sides.items()})
