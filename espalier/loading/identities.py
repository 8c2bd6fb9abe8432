"""Identities: hashes that stand for an image, or for its labels, whatever its file is called and wherever it lies."""

import hashlib
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from espalier.records import Records

NO_IDENTITIES = np.zeros(0, np.int64)
_JPEG_START = b"\xff\xd8"
_JPEG_METADATA = {*range(0xE0, 0xF0), 0xFE}  # the markers of application data and of comments
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing


def image_identity(content: bytes) -> int:
    """63 bits of a hash of a file. A JPEG's metadata is passed over, so that adding a keyword changes nothing."""
    digest = hashlib.sha256(memoryview(content)[_end_of_metadata(content) :]).digest()
    return int.from_bytes(digest[:8]) >> 1


def _end_of_metadata(content: bytes) -> int:
    """A JPEG is a series of segments: the byte 0xFF, a marker, and a length of two bytes that counts itself."""
    if not content.startswith(_JPEG_START):
        return 0
    offset = len(_JPEG_START)
    while offset + 1 < len(content) and content[offset] == 0xFF and content[offset + 1] in _JPEG_METADATA:
        length = int.from_bytes(content[offset + 2 : offset + 4])
        offset += 2 + length
    return offset


def label_identities(records: Records) -> np.ndarray:
    """(images,): a hash of each image's labels and boxes, in any order, to the nearest pixel."""
    class_hashes = np.array([zlib.crc32(name.encode(errors="replace")) for name in records.classes], np.uint64)
    labels, label_rows = records.labels.flat()
    boxes = records.box_table()
    box_hashes = class_hashes[boxes.classes]
    for coordinate in boxes.corners.round().astype(np.int64).astype(np.uint64).T:
        box_hashes = _mixed(box_hashes) + coordinate

    sums = np.zeros(len(records), np.uint64)  # a sum does not depend on the order
    np.add.at(sums, label_rows, _mixed(class_hashes[labels]))
    np.add.at(sums, boxes.images, _mixed(box_hashes))
    return sums.view(np.int64)


def _mixed(values: np.ndarray) -> np.ndarray:
    products = values * _MIXER  # wraps round
    return products ^ (products >> np.uint64(29))


class Identified(NamedTuple):
    """Records, with the identity of each one's image."""

    records: Records
    identities: np.ndarray  # (images,)

    @classmethod
    def join(cls, parts: Sequence[Identified]) -> Identified:
        records = Records.join([part.records for part in parts])
        return cls(records, np.concatenate([part.identities for part in parts]))

    @classmethod
    def by_name(cls, records: Records) -> Identified:
        """For a set whose images need not be there. The file's name and the boxes stand in for the image."""
        name_hashes = [image_identity(name.rpartition(b"/")[2]) for name in records.names()]
        return cls(records, np.array(name_hashes, np.int64) ^ label_identities(records))

    def take(self, rows: np.ndarray) -> Identified:
        return Identified(self.records.take(rows), self.identities[rows])

    def among(self, identities: np.ndarray) -> Identified:
        return self.take(np.flatnonzero(np.isin(self.identities, identities)))

    def without(self, identities: np.ndarray) -> Identified:
        return self.take(np.flatnonzero(np.isin(self.identities, identities, invert=True)))

    def labelled_identities(self) -> np.ndarray:
        """(images,): each changes with the image, and with its labels."""
        return _mixed(self.identities.view(np.uint64)).view(np.int64) ^ label_identities(self.records)
