"""Images of different splits that show the same picture, although one was resized, saved again, recoloured or mirrored.

An image's signature is the low frequencies of its brightness, as in a perceptual hash, but without rounding to bits.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.fft import dctn

from espalier.distributed.devices import usable_cores
from espalier.io.console import progress, say
from espalier.records import Records
from espalier.vision.images import read_image

SIDE = 32
FREQUENCIES = 16  # along each axis
LEAST_SIMILARITY = 0.8  # different photos in the same dark frame reach 0.65
PAIRS_AT_ONCE = 2**24
MOST_IMAGES = 200_000  # every pair is compared, which takes minutes for so many

_ROW_FREQUENCIES, _COLUMN_FREQUENCIES = np.indices((FREQUENCIES, FREQUENCIES)).reshape(2, -1)
_WHITENING = np.hypot(_ROW_FREQUENCIES, _COLUMN_FREQUENCIES)  # all photos are alike in their lowest frequencies
_MIRRORING = np.where(_COLUMN_FREQUENCIES % 2, -1, 1).astype(np.float32)


class NearDuplicate(NamedTuple):
    similarity: float  # the cosine of the two signatures
    path: Path
    split: str
    original: Path  # the most similar image of an earlier split
    original_split: str

    def problem(self) -> str:
        return f"{self.path} ({self.split}) looks the same as {self.original} ({self.original_split})."


def find_near_duplicates(splits: Mapping[str, Records]) -> list[NearDuplicate]:
    """The most similar come first. All images must be readable."""
    if sum(map(len, splits.values())) > MOST_IMAGES:
        say(f"Near-duplicates are not looked for among more than {MOST_IMAGES:,} images.")
        return []
    signatures = {split: _signatures(records, split) for split, records in splits.items() if records}
    found = []
    for earlier, later in combinations(signatures, 2):
        for row, original, similarity in _best_matches(signatures[later], signatures[earlier]):
            paths = splits[later].path(row), splits[earlier].path(original)
            found.append(NearDuplicate(similarity, paths[0], later, paths[1], earlier))
    return sorted(found, reverse=True)


def signature(pixels: np.ndarray) -> np.ndarray:
    """It has length 1, or 0 for an image of one colour."""
    grey = Image.fromarray(pixels).convert("F").resize((SIDE, SIDE))
    spectrum = dctn(np.asarray(grey), norm="ortho")[:FREQUENCIES, :FREQUENCIES].ravel() * _WHITENING
    softened = np.sign(spectrum) * np.sqrt(np.abs(spectrum))  # or one strong edge, such as a frame, would decide
    return (softened / max(np.linalg.norm(softened), 1)).astype(np.float32)


def _signatures(records: Records, split: str) -> np.ndarray:
    def of_row(row: int) -> np.ndarray:
        return signature(read_image(records.path(row), 2 * SIDE).pixels)

    with ThreadPoolExecutor(usable_cores()) as pool:
        signatures = pool.map(of_row, range(len(records)), buffersize=4 * usable_cores())
        return np.stack(list(progress(signatures, f"Comparing the {split} images", total=len(records))))


def _best_matches(queries: np.ndarray, originals: np.ndarray) -> Iterator[tuple[int, int, float]]:
    """Each query that has a similar original: its row, that original's row, and their similarity."""
    step = max(1, PAIRS_AT_ONCE // len(originals))
    for start in progress(range(0, len(queries), step), "Looking for near-duplicates"):
        chunk = queries[start : start + step]
        similarities = np.maximum(chunk @ originals.T, (chunk * _MIRRORING) @ originals.T)
        for row in np.flatnonzero(similarities.max(1) >= LEAST_SIMILARITY).tolist():
            best = int(similarities[row].argmax())
            yield start + row, best, min(1.0, float(similarities[row, best]))
