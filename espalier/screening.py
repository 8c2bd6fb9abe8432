"""Looking at every picture before a run, so that a bad one is left out now and does not stop it days later."""

import hashlib
import os
import zlib
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espalier.cache import Cache, content_key, file_stamp
from espalier.console import progress, say
from espalier.errors import UserError, some_of
from espalier.hardware import usable_cores
from espalier.pictures import picture_size, read_record_picture
from espalier.records import Records, Splits

MOST_BAD_SHARE = 0.01  # of a set; one bad picture is always tolerated
MOST_DECODED = 20_000  # of a larger split, only each file's header and end are read
MOST_DATED = 200_000  # of a larger one only the ends, and the verdicts are kept until its list of files changes
ROWS_A_JOB, TAIL = 256, 512
BAD = -1  # in place of a signature
OUTSIDE_SLACK = 1.0  # pixels


class LeftOut(NamedTuple):
    split: str
    reason: str  # names the file


def screen(splits: Splits, wanted: Collection[str], cache: Cache) -> tuple[Splits, list[LeftOut]]:
    """The splits without the bad pictures of those that are `wanted`."""
    kept, marks, left_out = splits._asdict(), {}, []
    for name in wanted:
        records, signs = kept[name], _cached_signatures(kept[name], name, cache)
        for row in np.flatnonzero(signs == BAD).tolist():  # it may have been mended since
            signs[row], reason = inspect(records, row, decode=True)
            left_out += [LeftOut(name, reason)] * bool(reason)
        kept[name], marks[name] = records.take(np.flatnonzero(signs != BAD)), signs[signs != BAD]
    total = sum(len(getattr(splits, name)) for name in wanted)
    if too_many(len(left_out), total) or any(len(getattr(splits, one)) and not kept[one] for one in wanted):
        raise UserError(
            f"{len(left_out):,} of {total:,} pictures cannot be used; 'espalier check' lists them. {left_out[0].reason}"
        )
    for name in wanted:
        if reasons := [reason for split, reason in left_out if split == name]:
            say(
                f"Left out {len(reasons):,} of the {name} split's {len(getattr(splits, name)):,} pictures. {reasons[0]}"
            )
    screened = Splits(**kept)
    if "train" in wanted and splits.train is not splits.test:
        if twins := [str(test) for _, test in copies(screened.train, marks["train"], screened.test, marks["test"])]:
            say(f"{len(twins):,} test pictures are also training pictures: {some_of(twins, 2)}.")
        if faults := list(box_faults(screened.train, screened.train.sizes)):
            say(f"{len(faults):,} training boxes are empty or reach outside their pictures. The first: {faults[0]}")
    return screened, left_out


def too_many(bad: int, total: int) -> bool:
    return bad > max(1, MOST_BAD_SHARE * total)


def inspect(records: Records, row: int, decode: bool = True) -> tuple[int, str]:
    """A number that copies of the file share, or `BAD` and the reason."""
    path, stated = records.path(row), tuple(records.sizes[row].tolist())
    try:
        with path.open("rb") as file:
            length = file.seek(max(0, os.fstat(file.fileno()).st_size - TAIL))
            tail = file.read()
    except OSError as error:
        return BAD, f"Cannot read the picture {path}: {error.strerror}."
    try:
        is_whole = tail.endswith((b"\xff\xd9", b"IEND\xaeB`\x82"))  # as JPEG and PNG end
        if decode or not is_whole or (len(records) <= MOST_DATED and not _header_fits(path, stated)):
            read_record_picture(records.root, records[row], needed_side=1)
    except UserError as error:
        return BAD, str(error)
    return (length % 2**31) << 32 | zlib.crc32(tail), ""


def _header_fits(path: Path, stated: tuple[int, ...]) -> bool:
    return (size := picture_size(path)) is not None and (not all(stated) or stated == size)


def inspect_all(records: Records, what: str, decode: bool) -> Iterator[tuple[int, str]]:
    def job(start: int) -> list[tuple[int, str]]:
        return [inspect(records, row, decode) for row in range(len(records))[start : start + ROWS_A_JOB]]

    pool = ThreadPoolExecutor(usable_cores())
    try:
        verdicts = (verdict for part in pool.map(job, range(0, len(records), ROWS_A_JOB)) for verdict in part)
        yield from progress(verdicts, f"Checking the {what} pictures", total=len(records))
    finally:
        pool.shutdown(cancel_futures=True)


def _cached_signatures(records: Records, what: str, cache: Cache) -> np.ndarray:
    if not len(records):
        return np.zeros(0, np.int64)
    digest = hashlib.sha256(records.digest().encode())
    root = os.fsencode(records.root)
    for name in records.names() if len(records) <= MOST_DATED else ():
        digest.update(repr(file_stamp(os.path.join(root, name))).encode())

    def make(folder: Path) -> None:
        verdicts = inspect_all(records, what, decode=len(records) <= MOST_DECODED)
        np.save(folder / "signatures.npy", np.fromiter((signature for signature, _ in verdicts), np.int64))

    return np.load(cache.folder("screening", [str(records.root), digest.hexdigest()], make) / "signatures.npy")


def copies(
    train: Records, train_marks: np.ndarray, test: Records, test_marks: np.ndarray
) -> Iterator[tuple[Path, Path]]:
    """A training file and a test file with the same bytes."""
    common, rows, _ = np.intersect1d(train_marks, test_marks, return_indices=True)
    for row in np.flatnonzero(np.isin(test_marks, common) & (test_marks != BAD)).tolist():
        pair = train.path(rows[np.searchsorted(common, test_marks[row])]), test.path(row)
        if content_key(pair[0]) == content_key(pair[1]):
            yield pair


def box_faults(records: Records, sizes: np.ndarray) -> Iterator[str]:
    """`sizes` are the pictures', or 0 where they are not known."""
    table = records.box_table()
    lows, highs, frames = table.corners[:, :2], table.corners[:, 2:], sizes[table.pictures]
    is_empty = (highs - lows).min(1, initial=np.inf) <= 0
    is_outside = (lows < -OUTSIDE_SLACK).any(1) | ((highs > frames + OUTSIDE_SLACK) & (frames > 0)).any(1)
    for box in np.flatnonzero(is_empty | is_outside).tolist():
        corners, label = ", ".join(f"{value:g}" for value in table.corners[box]), records.classes[table.classes[box]]
        fault = "is empty" if is_empty[box] else "reaches outside the picture"
        yield f"{records.path(table.pictures[box])}: the box of {label} at {corners} {fault}."
