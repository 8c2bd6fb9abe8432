"""Looking at every image before a run, so that a bad one is left out now and does not stop it days later."""

import hashlib
import io
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espalier.distributed import stopping
from espalier.distributed.devices import usable_cores
from espalier.errors import UserError
from espalier.io.cache import Cache, file_stamp
from espalier.io.console import launcher_rank, progress, say
from espalier.loading.identities import Identified, image_identity
from espalier.records import Records
from espalier.vision.images import image_size, read_record_image

MOST_BAD_SHARE = 0.01  # of a set; one bad image is always tolerated
MOST_DECODED = 20_000  # of a larger split, a file is decoded only if its header or its end is odd
MOST_DATED = 200_000  # the verdicts on a larger one are kept until its list of files changes
ROWS_A_JOB = 256  # for one thread
ROWS_AN_ENTRY = 20_000  # of the cache. Ranks share the work, and a stopped job keeps it, in these pieces
BAD = -1  # in place of an identity
OUTSIDE_SLACK = 1.0  # pixels
_ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of JPEG and PNG


class LeftOut(NamedTuple):
    split: str
    reason: str  # names the file


def screen(splits: Mapping[str, Records], cache: Cache) -> tuple[dict[str, Identified], list[LeftOut]]:
    """The splits without their bad images, and with the identities of the others."""
    kept: dict[str, Identified] = {}
    left_out: list[LeftOut] = []
    for name, records in splits.items():
        identities = _cached_identities(records, name, cache)
        for row in np.flatnonzero(identities == BAD).tolist():  # it may have been mended since
            identities[row], reason = inspect(records, row, decode=True)
            if reason:
                left_out.append(LeftOut(name, reason))
        kept[name] = Identified(records, identities).without(np.array([BAD]))

    total = sum(map(len, splits.values()))
    is_emptied = any(records and not kept[name].records for name, records in splits.items())
    if is_emptied or too_many(len(left_out), total):
        raise UserError(
            f"{len(left_out):,} of {total:,} images cannot be used; 'espalier check' lists them. {left_out[0].reason}"
        )
    for name, records in splits.items():
        if reasons := [reason for split, reason in left_out if split == name]:
            say(f"Left out {len(reasons):,} of the {name} split's {len(records):,} images. {reasons[0]}")
    return kept, left_out


def too_many(bad: int, total: int) -> bool:
    return bad > max(1, MOST_BAD_SHARE * total)


def inspect(records: Records, row: int, decode: bool = True) -> tuple[int, str]:
    """The image's identity, or `BAD` and the reason."""
    path = records.path(row)
    try:
        content = path.read_bytes()
    except OSError as error:
        return BAD, f"Cannot read the image {path}: {error.strerror}."
    try:
        if decode or not _looks_sound(content, tuple(records.sizes[row].tolist())):
            read_record_image(records.root, records[row], needed_side=1)
    except UserError as error:
        return BAD, str(error)
    return image_identity(content), ""


def _looks_sound(content: bytes, stated_size: tuple[int, ...]) -> bool:
    if not content.endswith(_ENDINGS):
        return False
    return not all(stated_size) or image_size(io.BytesIO(content)) == stated_size


def inspect_all(records: Records, what: str, decode: bool) -> Iterator[tuple[int, str]]:
    def job(start: int) -> list[tuple[int, str]]:
        return [inspect(records, row, decode) for row in range(len(records))[start : start + ROWS_A_JOB]]

    pool = ThreadPoolExecutor(usable_cores())
    try:
        verdicts = (verdict for part in pool.map(job, range(0, len(records), ROWS_A_JOB)) for verdict in part)
        yield from progress(verdicts, f"Checking the {what} images", total=len(records))
    finally:
        pool.shutdown(cancel_futures=True)


def _cached_identities(records: Records, what: str, cache: Cache) -> np.ndarray:
    starts = list(range(0, len(records), ROWS_AN_ENTRY))
    decode, is_dated = len(records) <= MOST_DECODED, len(records) <= MOST_DATED

    def make(piece: Records, folder: Path) -> None:
        identities = (identity for identity, _ in inspect_all(piece, what, decode))
        np.save(folder / "identities.npy", np.fromiter(identities, np.int64))
        made.append(folder)

    made: list[Path] = []
    found: dict[int, np.ndarray] = {}
    for start in np.random.default_rng(launcher_rank()).permutation(starts).tolist():  # each rank in its own order
        if made:
            stopping.early_safe_point()
        piece = records.take(np.arange(start, min(start + ROWS_AN_ENTRY, len(records))))
        key = [str(records.root), decode, _digest(piece, is_dated)]
        found[start] = cache.read(
            "screening", key, partial(make, piece), lambda entry: np.load(entry / "identities.npy")
        )
    return np.concatenate([np.zeros(0, np.int64), *(found[start] for start in starts)])


def _digest(records: Records, is_dated: bool) -> str:
    digest = hashlib.sha256(records.files.flat()[0].tobytes() + records.sizes.tobytes())
    root = os.fsencode(records.root)
    for name in records.names() if is_dated else ():
        digest.update(repr(file_stamp(os.path.join(root, name))).encode())
    return digest.hexdigest()


def copies(
    train: Records, train_identities: np.ndarray, test: Records, test_identities: np.ndarray
) -> Iterator[tuple[Path, Path]]:
    """A training file and a test file with the same image."""
    common, rows, _ = np.intersect1d(train_identities, test_identities, return_indices=True)
    for row in np.flatnonzero(np.isin(test_identities, common) & (test_identities != BAD)).tolist():
        yield train.path(rows[np.searchsorted(common, test_identities[row])]), test.path(row)


def box_faults(records: Records, sizes: np.ndarray) -> Iterator[str]:
    """`sizes` are the images', or 0 where they are not known."""
    table = records.box_table()
    lows, highs, frames = table.corners[:, :2], table.corners[:, 2:], sizes[table.images]
    is_empty = (highs - lows).min(1, initial=np.inf) <= 0
    is_outside = (lows < -OUTSIDE_SLACK).any(1) | ((highs > frames + OUTSIDE_SLACK) & (frames > 0)).any(1)
    for box in np.flatnonzero(is_empty | is_outside).tolist():
        corners, label = ", ".join(f"{value:g}" for value in table.corners[box]), records.classes[table.classes[box]]
        fault = "is empty" if is_empty[box] else "reaches outside the image"
        yield f"{records.path(table.images[box])}: the box of {label} at {corners} {fault}."
