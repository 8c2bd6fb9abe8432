"""What every reader yields: images with boxes, with labels, or with both."""

import hashlib
import itertools
import os
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from espalier.errors import UserError

MAX_BOXES = 20_000  # in an image. COCO has up to 93, and aerial sets a few thousand
Protocol = Literal["voc2007", "voc", "coco"]  # whose rules the detection metrics follow


class Box(NamedTuple):
    """An object, in pixels of the upright image. A box from 0 to the image's width spans all of it."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    ignore: bool = False  # COCO's crowd, VOC's difficult: not trained on, and neither a hit nor a miss
    area: float = 0.0  # of the object's mask, where the data set knows it


class Record(NamedTuple):
    """One image and its annotations."""

    file: str  # relative to the root of its `Records`
    boxes: tuple[Box, ...] = ()
    labels: tuple[str, ...] = ()  # of the image as a whole
    size: tuple[int, int] = (0, 0)  # width and height, where the data set states them


class Detections(NamedTuple):
    """What a detector found in one image. The classes are indices into a list of names that the caller keeps."""

    boxes: np.ndarray  # (N, 4) as x1, y1, x2, y2 in pixels
    scores: np.ndarray  # (N,)
    classes: np.ndarray  # (N,)


class Candidates(NamedTuple):
    """The detections of many images: image after image, and within each from the highest score down."""

    boxes: np.ndarray  # (M, 4)
    scores: np.ndarray  # (M,)
    classes: np.ndarray  # (M,)
    starts: np.ndarray  # (images + 1,) Image i has the rows from starts[i] up to starts[i + 1]

    @classmethod
    def from_unsorted(
        cls, detections: Detections, images: np.ndarray, image_count: int
    ) -> tuple[Candidates, np.ndarray]:
        """Sort detections that come in any order.

        Args:
            detections: M detections, of all images together.
            images: (M,) The index of each detection's image.
            image_count: The number of images, with those that have no detection.

        Returns:
            The candidates, and (M,) the row that each had in `detections`.
        """
        order = np.lexsort((-detections.scores, images))
        candidates = cls(
            boxes=detections.boxes[order].astype(np.float64),
            scores=detections.scores[order].astype(np.float64),
            classes=detections.classes[order].astype(np.int64),
            starts=np.searchsorted(images[order], np.arange(image_count + 1)),
        )
        return candidates, order

    @classmethod
    def join(cls, per_image: Sequence[Detections]) -> Candidates:
        """From the detections of each image, in the order of the images."""
        boxes, scores, classes = zip(*per_image, strict=True)
        joined = Detections(np.concatenate(boxes), np.concatenate(scores), np.concatenate(classes))
        counts = [len(image_scores) for image_scores in scores]
        images = np.repeat(np.arange(len(per_image)), counts)
        candidates, _ = cls.from_unsorted(joined, images, len(per_image))
        return candidates

    @property
    def images(self) -> np.ndarray:
        """(M,) The index of each candidate's image."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def of(self, image: int) -> Detections:
        """The candidates of one image."""
        rows = slice(self.starts[image], self.starts[image + 1])
        return Detections(self.boxes[rows], self.scores[rows], self.classes[rows])

    def where(self, kept: np.ndarray) -> Candidates:
        """Those for which the mask `kept` (M,) is true. An image keeps its index, even if it loses all of them."""
        kept_before = np.concatenate([[0], kept.cumsum()])
        return Candidates(self.boxes[kept], self.scores[kept], self.classes[kept], kept_before[self.starts])

    def rescored(self, scores: np.ndarray) -> Candidates:
        """With new `scores` (M,), and sorted by them. A score of -inf drops its candidate."""
        kept = scores > -np.inf
        detections = Detections(self.boxes[kept], scores[kept], self.classes[kept])
        candidates, _ = self.from_unsorted(detections, self.images[kept], len(self.starts) - 1)
        return candidates


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths in one array. Row i is `values[starts[i] : ends[i]]`."""

    values: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, bounds: array[int]) -> Ragged:
        """From rows that follow each other. `bounds` holds the start of each, and then the end of the last."""
        edges = np.frombuffer(bounds, np.int64)
        return cls(values, edges[:-1], edges[1:])

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.starts[row] : self.ends[row]]

    def take(self, rows: np.ndarray) -> Ragged:
        """Some of the rows. The values are shared, not copied."""
        return Ragged(self.values, self.starts[rows], self.ends[rows])

    def flat(self) -> tuple[np.ndarray, np.ndarray]:
        """The values of all rows, one row after the other, and the row of each value."""
        lengths = self.ends - self.starts
        rows = np.repeat(np.arange(len(lengths)), lengths)
        offsets = self.ends - lengths.cumsum()  # from a row's place in the result to its place in `values`
        return self.values[np.arange(len(rows)) + offsets[rows]], rows


# A packed `Box`. All its fields are floats, so that it can also be read as a row of numbers.
_BOX = np.dtype([("label", "f8"), ("corners", "f8", 4), ("ignore", "f8"), ("area", "f8")])
_NUMBERS_IN_A_BOX = len(Box._fields)


class BoxTable(NamedTuple):
    """The boxes of many images as columns, image after image."""

    images: np.ndarray  # (N,) indices into the `Records`
    classes: np.ndarray  # (N,) indices into `Records.classes`
    corners: np.ndarray  # (N, 4) as x1, y1, x2, y2
    ignore: np.ndarray  # (N,) see `Box.ignore`
    areas: np.ndarray  # (N,) of the object's mask if that is known, and else of its box

    def where(self, kept: np.ndarray) -> BoxTable:
        return BoxTable(*(column[kept] for column in self))


@dataclass(frozen=True)
class Records:
    """A sequence of `Record`, packed into a few arrays. `Records.pack` makes one.

    Reading a Python object writes its reference count, so each loader worker would end up with its own copy of a
    list of records. Arrays stay shared.
    """

    root: Path  # the folder that the file names start from
    classes: tuple[str, ...]  # every name that a box or a label has
    files: Ragged  # the bytes of each image's file name
    boxes: Ragged  # each image's boxes, with their labels as indices into `classes`
    labels: Ragged  # each image's labels, as indices into `classes`
    sizes: np.ndarray  # (images, 2) See `Record.size`

    @classmethod
    def pack(cls, root: Path, records: Iterable[Record]) -> Records:
        """Pack records whose files are relative to `root`. The classes are numbered as they first appear."""
        class_index: dict[str, int] = {}
        files = bytearray()
        boxes = array("d")
        labels = array("i")
        sizes = array("i")
        file_bounds = array("q", [0])
        box_bounds = array("q", [0])
        label_bounds = array("q", [0])
        for record in records:
            if len(record.boxes) > MAX_BOXES:
                raise UserError(f"{root / record.file} has {len(record.boxes):,} boxes. The limit is {MAX_BOXES:,}.")
            files += os.fsencode(record.file)
            file_bounds.append(len(files))

            for box in record.boxes:
                boxes.append(class_index.setdefault(box.label, len(class_index)))
                boxes.extend(box[1:])
            box_bounds.append(box_bounds[-1] + len(record.boxes))

            for label in record.labels:
                labels.append(class_index.setdefault(label, len(class_index)))
            label_bounds.append(len(labels))

            sizes.extend(record.size)
        return cls(
            root=root,
            classes=tuple(class_index),
            files=Ragged.of(np.frombuffer(files, np.uint8), file_bounds),
            boxes=Ragged.of(np.frombuffer(boxes, _BOX), box_bounds),
            labels=Ragged.of(np.frombuffer(labels, np.int32), label_bounds),
            sizes=np.frombuffer(sizes, np.int32).reshape(-1, 2),
        )

    @classmethod
    def join(cls, parts: Sequence[Records]) -> Records:
        """The records of all parts in order, under the root of the first part that is not empty."""
        filled = [part for part in parts if len(part)]
        if not filled:
            return parts[0]
        first, *others = filled
        if not others:
            return first

        def rebased(part: Records) -> Iterator[Record]:
            prefix = os.path.relpath(part.root, first.root)
            for record in part:
                yield record._replace(file=os.path.normpath(os.path.join(prefix, record.file)))

        return cls.pack(first.root, itertools.chain(first, *map(rebased, others)))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, row: int) -> Record:
        packed_boxes = self.boxes[row].view(np.float64).reshape(-1, _NUMBERS_IN_A_BOX)
        boxes = tuple(
            Box(self.classes[int(label)], x1, y1, x2, y2, bool(ignore), area)
            for label, x1, y1, x2, y2, ignore, area in packed_boxes.tolist()
        )
        labels = tuple(self.classes[label] for label in self.labels[row])
        width, height = self.sizes[row].tolist()
        return Record(self._file(row), boxes, labels, (width, height))

    def __iter__(self) -> Iterator[Record]:
        return (self[row] for row in range(len(self)))

    def take(self, rows: Collection[int]) -> Records:
        """The records in these rows, in that order. `classes` stays as it is."""
        indices = np.asarray(rows, np.int64)
        return replace(
            self,
            files=self.files.take(indices),
            boxes=self.boxes.take(indices),
            labels=self.labels.take(indices),
            sizes=self.sizes[indices],
        )

    def path(self, row: int) -> Path:
        """Of the image in this row."""
        return self.root / self._file(row)

    def names(self) -> Iterator[bytes]:
        """The file name of each image. This is many times faster than going through the records."""
        all_names = self.files.values.tobytes()
        spans = zip(self.files.starts.tolist(), self.files.ends.tolist(), strict=True)
        return (all_names[start:end] for start, end in spans)

    def digest(self) -> str:
        """A hash of the images' names and stated sizes, in order."""
        digest = hashlib.sha256()
        for column in (self.files.values, self.files.starts, self.sizes):
            digest.update(np.ascontiguousarray(column).ravel().data)
        return digest.hexdigest()

    def box_table(self) -> BoxTable:
        boxes, images = self.boxes.flat()
        corners = boxes["corners"]
        box_areas = (corners[:, 2:] - corners[:, :2]).prod(1)
        return BoxTable(
            images=images,
            classes=boxes["label"].astype(np.int64),
            corners=corners,
            ignore=boxes["ignore"] > 0,
            areas=np.where(boxes["area"] > 0, boxes["area"], box_areas),
        )

    def box_table_for(self, classes: Sequence[str]) -> BoxTable:
        """With indices into these `classes`. A box of another class has -1."""
        index_of_name = {name: index for index, name in enumerate(classes)}
        renumbered = np.array([index_of_name.get(name, -1) for name in self.classes], np.int64)
        table = self.box_table()
        return table._replace(classes=renumbered[table.classes])

    def box_classes(self) -> list[str]:
        """The classes that have a box which is not ignored, sorted."""
        table = self.box_table()
        return self._sorted_names(table.classes[~table.ignore])

    def box_counts(self) -> dict[str, int]:
        """Of each class, without the boxes that are ignored."""
        table = self.box_table()
        counts = np.bincount(table.classes[~table.ignore], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def label_classes(self) -> list[str]:
        """The classes that label some image as a whole, sorted."""
        labels, _ = self.labels.flat()
        return self._sorted_names(labels)

    def all_classes(self) -> set[str]:
        """Unlike `classes`, only those that these records use."""
        return {*self.box_classes(), *self.label_classes()}

    def first_labels(self) -> np.ndarray:
        """(images,) The index of each image's class. Every image must have a label."""
        return self.labels.values[self.labels.starts]

    def save(self, file: Path) -> None:
        """Write everything but the root to an `.npz` file."""
        arrays = {"classes": np.array(self.classes, str), "sizes": self.sizes}
        for name, ragged in {"files": self.files, "boxes": self.boxes, "labels": self.labels}.items():
            arrays[f"{name} values"] = ragged.values
            arrays[f"{name} starts"] = ragged.starts
            arrays[f"{name} ends"] = ragged.ends
        np.savez(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, root: Path, file: Path) -> Records:
        """Read what `save` wrote."""
        with np.load(file) as arrays:

            def ragged(name: str) -> Ragged:
                return Ragged(arrays[f"{name} values"], arrays[f"{name} starts"], arrays[f"{name} ends"])

            classes = tuple(arrays["classes"].tolist())
            return cls(root, classes, ragged("files"), ragged("boxes"), ragged("labels"), arrays["sizes"])

    def _file(self, row: int) -> str:
        return os.fsdecode(self.files[row].tobytes())

    def _sorted_names(self, class_indices: np.ndarray) -> list[str]:
        return sorted(self.classes[index] for index in np.unique(class_indices))


class Splits(NamedTuple):
    train: Records
    val: Records
    test: Records
