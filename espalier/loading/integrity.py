"""The integrity check: every image is read before a run, so that a bad one does not stop it days later."""

import hashlib
import io
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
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

MAX_BAD_SHARE = 0.01  # of a set. One bad image is always tolerated
MAX_DECODED = 20_000  # in a larger split, a file is decoded only if its header or its end is odd
MAX_STAMPED = 200_000  # in a larger split, the files' dates are not looked at: only their names count
IMAGES_PER_JOB = 256  # of one thread
IMAGES_PER_CACHE_ENTRY = 20_000  # ranks share the work, and a stopped run keeps it, in chunks of this size
BAD = -1  # in place of the identity of an image that cannot be used
_FILE_ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of JPEG and PNG


class Inspection(NamedTuple):
    """What reading one image showed."""

    identity: int  # or `BAD`
    problem: str = ""  # why it is bad


class LeftOut(NamedTuple):
    """An image that its split goes without."""

    split: str
    reason: str  # names the file


def check_images(splits: Mapping[str, Records], cache: Cache) -> tuple[dict[str, Identified], list[LeftOut]]:
    """Leave out the images that cannot be used, or refuse the set if there are too many of them.

    Returns:
        The good images of each split with their identities, and the bad ones.
    """
    usable: dict[str, Identified] = {}
    left_out: list[LeftOut] = []
    for split, records in splits.items():
        identities = _cached_identities(records, split, cache)
        for row in np.flatnonzero(identities == BAD).tolist():  # it may have been mended since
            identities[row], problem = inspect(records, row, decode=True)
            if problem:
                left_out.append(LeftOut(split, problem))
        usable[split] = Identified(records, identities).without(np.array([BAD]))

    total = sum(map(len, splits.values()))
    loses_a_split = any(records and not usable[split].records for split, records in splits.items())
    if loses_a_split or too_many(len(left_out), total):
        raise UserError(
            f"{len(left_out):,} of {total:,} images cannot be used; 'espalier check' lists them. {left_out[0].reason}"
        )
    for split, records in splits.items():
        if reasons := [image.reason for image in left_out if image.split == split]:
            say(f"Left out {len(reasons):,} of the {split} split's {len(records):,} images. {reasons[0]}")
    return usable, left_out


def too_many(bad_count: int, total: int) -> bool:
    return bad_count > max(1, MAX_BAD_SHARE * total)


def inspect(records: Records, row: int, decode: bool = True) -> Inspection:
    """Read one image. Without `decode`, it is decoded only if its header or its end is odd."""
    path = records.path(row)
    try:
        content = path.read_bytes()
    except OSError as error:
        return Inspection(BAD, f"Cannot read the image {path}: {error.strerror}.")
    try:
        if decode or not _looks_sound(content, stated_size=tuple(records.sizes[row].tolist())):
            read_record_image(records.root, records[row], needed_side=1)
    except UserError as error:
        return Inspection(BAD, str(error))
    return Inspection(image_identity(content))


def _looks_sound(content: bytes, stated_size: tuple[int, ...]) -> bool:
    if not content.endswith(_FILE_ENDINGS):
        return False
    return not all(stated_size) or image_size(io.BytesIO(content)) == stated_size


def inspect_all(records: Records, split: str, decode: bool) -> Iterator[Inspection]:
    """Read every image, on all cores. The results come in the order of the records."""
    rows = range(len(records))

    def job(start: int) -> list[Inspection]:
        return [inspect(records, row, decode) for row in rows[start : start + IMAGES_PER_JOB]]

    pool = ThreadPoolExecutor(usable_cores())
    try:
        inspections = chain.from_iterable(pool.map(job, rows[::IMAGES_PER_JOB]))
        yield from progress(inspections, f"Checking the {split} images", total=len(records))
    finally:
        pool.shutdown(cancel_futures=True)


def _cached_identities(records: Records, split: str, cache: Cache) -> np.ndarray:
    """(images,): the identity of each image, or `BAD`."""
    decode = len(records) <= MAX_DECODED
    uses_stamps = len(records) <= MAX_STAMPED
    has_new_entry = False

    def save(chunk: Records, folder: Path) -> None:
        nonlocal has_new_entry
        identities = (inspection.identity for inspection in inspect_all(chunk, split, decode))
        np.save(folder / "identities.npy", np.fromiter(identities, np.int64))
        has_new_entry = True

    def load(folder: Path) -> np.ndarray:
        return np.load(folder / "identities.npy")

    identities = np.zeros(len(records), np.int64)
    starts = np.arange(0, len(records), IMAGES_PER_CACHE_ENTRY)
    # Each rank takes the chunks in an order of its own, so that they seldom wait for each other.
    for start in np.random.default_rng(launcher_rank()).permutation(starts).tolist():
        if has_new_entry:
            stopping.early_safe_point()
        rows = np.arange(start, min(start + IMAGES_PER_CACHE_ENTRY, len(records)))
        chunk = records.take(rows)
        key = [str(records.root), decode, _digest(chunk, uses_stamps)]
        identities[rows] = cache.read("integrity", key, partial(save, chunk), load)
    return identities


def _digest(records: Records, uses_stamps: bool) -> str:
    """Changes with the files' names and stated sizes and, if `uses_stamps`, whenever a file is written."""
    names, _ = records.files.flat()
    digest = hashlib.sha256(names.tobytes() + records.sizes.tobytes())
    if uses_stamps:
        root = os.fsencode(records.root)
        for name in records.names():
            digest.update(repr(file_stamp(os.path.join(root, name))).encode())
    return digest.hexdigest()
