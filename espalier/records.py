"""What every reader yields: images with boxes, with labels, or with both."""

import hashlib
import itertools
import os
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from espalier.errors import UserError

MAX_BOXES = 20_000  # in an image. COCO has up to 93, and aerial sets a few thousand
Protocol = Literal["voc2007", "voc", "coco"]  # whose detection figures to report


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
    file: str  # relative to the root of its `Records`
    boxes: tuple[Box, ...] = ()
    labels: tuple[str, ...] = ()  # of the image as a whole
    size: tuple[int, int] = (0, 0)  # width and height, where the data set states them


class Detections(NamedTuple):
    """What a detector found in one image. Boxes follow `Box`; classes index a list that travels with them."""

    boxes: np.ndarray  # (N, 4)
    scores: np.ndarray  # (N,)
    classes: np.ndarray  # (N,)


class Candidates(NamedTuple):
    """The detections of many images: image after image, and within each from the highest score down."""

    boxes: np.ndarray  # (M, 4)
    scores: np.ndarray  # (M,)
    classes: np.ndarray  # (M,)
    starts: np.ndarray  # (images + 1,)

    @classmethod
    def sorting(cls, found: Detections, images: np.ndarray, image_count: int) -> tuple[Candidates, np.ndarray]:
        """From detections in any order, each with its image. Also where each candidate was in `found`."""
        order = np.lexsort((-found.scores, images))
        starts = np.searchsorted(images[order], np.arange(image_count + 1))
        columns = found.boxes[order].astype(np.float64), found.scores[order].astype(np.float64)
        return cls(*columns, found.classes[order].astype(np.int64), starts), order

    @classmethod
    def join(cls, found: Sequence[Detections]) -> Candidates:
        images = np.repeat(np.arange(len(found)), [len(detections.scores) for detections in found])
        return cls.sorting(Detections(*map(np.concatenate, zip(*found, strict=True))), images, len(found))[0]

    @property
    def images(self) -> np.ndarray:
        """The image of each candidate."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def of(self, image: int) -> Detections:
        own = slice(self.starts[image], self.starts[image + 1])
        return Detections(self.boxes[own], self.scores[own], self.classes[own])

    def where(self, kept: np.ndarray) -> Candidates:
        """Images keep their places, even if they lose all their candidates."""
        starts = np.concatenate([[0], kept.cumsum()])[self.starts]
        return Candidates(self.boxes[kept], self.scores[kept], self.classes[kept], starts)

    def rescored(self, scores: np.ndarray) -> Candidates:
        """Those whose new score is -inf are dropped."""
        kept = scores > -np.inf
        found = Detections(self.boxes[kept], scores[kept], self.classes[kept])
        return self.sorting(found, self.images[kept], len(self.starts) - 1)[0]


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths in one array. A subset shares the values."""

    values: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, bounds: array[int]) -> Ragged:
        edges = np.frombuffer(bounds, np.int64)
        return cls(values, edges[:-1], edges[1:])

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.starts[row] : self.ends[row]]

    def take(self, rows: np.ndarray) -> Ragged:
        return Ragged(self.values, self.starts[rows], self.ends[rows])

    def flat(self) -> tuple[np.ndarray, np.ndarray]:
        """All values, and the row of each."""
        lengths = self.ends - self.starts
        rows = np.repeat(np.arange(len(lengths)), lengths)
        return self.values[np.arange(len(rows)) + (self.ends - lengths.cumsum())[rows]], rows


_RAGGED = ("files", "boxes", "labels")
_BOX = np.dtype([("label", "f8"), ("corners", "f8", 4), ("ignore", "f8"), ("area", "f8")])


class BoxTable(NamedTuple):
    """The boxes of many images, as columns."""

    images: np.ndarray
    classes: np.ndarray  # indices into `Records.classes`
    corners: np.ndarray
    ignore: np.ndarray
    areas: np.ndarray


@dataclass(frozen=True)
class Records:
    """Many records in a few arrays.

    Reading a Python object writes its reference count, so each loader worker would end up with its own copy of a
    list of records. Arrays stay shared.
    """

    root: Path
    classes: tuple[str, ...]
    files: Ragged
    boxes: Ragged
    labels: Ragged
    sizes: np.ndarray

    @classmethod
    def pack(cls, root: Path, records: Iterable[Record]) -> Records:
        index: dict[str, int] = {}
        files, boxes, labels, sizes = bytearray(), array("d"), array("i"), array("i")
        file_bounds, box_bounds, label_bounds = array("q", [0]), array("q", [0]), array("q", [0])
        for record in records:
            if len(record.boxes) > MAX_BOXES:
                raise UserError(f"{root / record.file} has {len(record.boxes):,} boxes. The limit is {MAX_BOXES:,}.")
            files += os.fsencode(record.file)
            for box in record.boxes:
                boxes.extend((index.setdefault(box.label, len(index)), *box[1:]))
            for label in record.labels:
                labels.append(index.setdefault(label, len(index)))
            sizes.extend(record.size)
            file_bounds.append(len(files))
            box_bounds.append(box_bounds[-1] + len(record.boxes))
            label_bounds.append(len(labels))
        return cls(
            root,
            tuple(index),
            Ragged.of(np.frombuffer(files, np.uint8), file_bounds),
            Ragged.of(np.frombuffer(boxes, _BOX), box_bounds),
            Ragged.of(np.frombuffer(labels, np.int32), label_bounds),
            np.frombuffer(sizes, np.int32).reshape(-1, 2),
        )

    @classmethod
    def join(cls, parts: Sequence[Records]) -> Records:
        """One after the other, under the root of the first that has any."""
        first, *others = [part for part in parts if len(part)] or parts[:1]
        if not others:
            return first

        def rebased(part: Records) -> Iterator[Record]:
            prefix = os.path.relpath(part.root, first.root)
            return (record._replace(file=os.path.normpath(os.path.join(prefix, record.file))) for record in part)

        return cls.pack(first.root, itertools.chain(first, *map(rebased, others)))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, row: int) -> Record:
        boxes = tuple(
            Box(self.classes[int(label)], x1, y1, x2, y2, bool(ignore), area)
            for label, x1, y1, x2, y2, ignore, area in self.boxes[row].view(np.float64).reshape(-1, 7).tolist()
        )
        labels = tuple(self.classes[label] for label in self.labels[row])
        width, height = self.sizes[row].tolist()
        return Record(os.fsdecode(self.files[row].tobytes()), boxes, labels, (width, height))

    def save(self, file: Path) -> None:
        columns = {f"{name} {part}": array for name in _RAGGED for part, array in vars(getattr(self, name)).items()}
        np.savez(file, classes=np.array(self.classes, str), sizes=self.sizes, **columns)

    @classmethod
    def load(cls, root: Path, file: Path) -> Records:
        with np.load(file) as stored:
            files, boxes, labels = (
                Ragged(*(stored[f"{name} {part.name}"] for part in fields(Ragged))) for name in _RAGGED
            )
            return cls(root, tuple(stored["classes"].tolist()), files, boxes, labels, stored["sizes"])

    def digest(self) -> str:
        """Of the images' names and stated sizes, in order."""
        digest = hashlib.sha256()
        for column in (self.files.values, self.files.starts, self.sizes):
            digest.update(np.ascontiguousarray(column).ravel().data)
        return digest.hexdigest()

    def names(self) -> Iterator[bytes]:
        """Each image's file, many times sooner than through its record."""
        text = self.files.values.tobytes()
        return map(text.__getitem__, map(slice, self.files.starts.tolist(), self.files.ends.tolist(), strict=True))

    def path(self, row: int) -> Path:
        return self.root / os.fsdecode(self.files[row].tobytes())

    def __iter__(self) -> Iterator[Record]:
        return (self[row] for row in range(len(self)))

    def take(self, rows: Collection[int]) -> Records:
        at = np.asarray(rows, np.int64)
        return replace(
            self,
            files=self.files.take(at),
            boxes=self.boxes.take(at),
            labels=self.labels.take(at),
            sizes=self.sizes[at],
        )

    def box_table(self) -> BoxTable:
        boxes, images = self.boxes.flat()
        sides = boxes["corners"][:, 2:] - boxes["corners"][:, :2]
        areas = np.where(boxes["area"] > 0, boxes["area"], sides.prod(1))
        return BoxTable(images, boxes["label"].astype(np.int64), boxes["corners"], boxes["ignore"] > 0, areas)

    def box_classes(self) -> list[str]:
        """The classes that have a box to learn or to find."""
        table = self.box_table()
        return sorted(self.classes[index] for index in np.unique(table.classes[~table.ignore]))

    def label_classes(self) -> list[str]:
        return sorted(self.classes[index] for index in np.unique(self.labels.flat()[0]))

    def all_classes(self) -> set[str]:
        return {*self.box_classes(), *self.label_classes()}

    def first_labels(self) -> np.ndarray:
        """Each image's class, for sets with one label an image."""
        return self.labels.values[self.labels.starts]


class Splits(NamedTuple):
    train: Records
    val: Records
    test: Records
