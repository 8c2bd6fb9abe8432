"""The examples behind a report's figures, which a click on a row or a cell shows. `examples.js` reads this data."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from PIL import Image

from espalier.distributed.devices import usable_cores
from espalier.report.folding import Group

NOTHING = -1  # in place of a class: the background
EXAMPLES_OF_A_CELL = 24
MOST_CAPTIONS = 12_000
MOST_PICTURES = 600
PICTURE_BYTES = 4_500_000  # of all together. With the other limits, this keeps a report under 10 MB
PICTURE_QUALITY = 72


class Selection(TypedDict, total=False):
    """The cases of these kinds, and those in which this class is the true or the predicted one."""

    kinds: list[int]
    label: int


@dataclass(frozen=True)
class Examples:
    """N cases, each of which is a prediction, an object, or a pair of the two. The most telling come first.

    A cell is all cases with the same kind, true class and predicted class.
    """

    classes: Sequence[str]
    kinds: np.ndarray  # (N,) numbers of the caller's choice. 0 is a hit
    true_classes: np.ndarray  # (N,) indices into `classes`, or `NOTHING`
    predicted_classes: np.ndarray  # (N,)
    describe: Callable[[int], str]  # gives a case's caption
    draw: Callable[[int], Image.Image]  # gives its picture, which should be small
    note: str  # how to read the pictures
    matrix: Group | None = None  # how the classes fold in a confusion matrix. Without it, none is shown

    def page_data(self) -> dict[str, Any]:
        """Every cell with its count, and as many captions and pictures as the report has room for."""
        keys = np.stack([self.kinds, self.true_classes, self.predicted_classes], axis=1)
        cells, cell_of_case, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        chosen = _fair_choice(cell_of_case, counts, is_hit=self.kinds == 0).tolist()
        pictures = dict(zip(chosen, self._pictures(chosen[:MOST_PICTURES]), strict=False))

        examples: list[list[list[str]]] = [[] for _ in cells]
        for case in chosen:
            examples[cell_of_case[case]].append([self.describe(case), pictures.get(case, "")])
        columns = zip(cells.tolist(), counts.tolist(), examples, strict=True)
        return {
            "classes": list(self.classes),
            "matrix": self.matrix,
            "cells": [[*cell, count, shown] for cell, count, shown in columns],
        }

    def _pictures(self, cases: Sequence[int]) -> Iterator[str]:
        room = PICTURE_BYTES
        with ThreadPoolExecutor(usable_cores()) as pool:
            for picture in pool.map(self.draw, cases, buffersize=usable_cores()):
                uri = image_uri(picture, PICTURE_QUALITY)
                room -= len(uri)
                if room < 0:
                    return
                yield uri


def _fair_choice(cell_of_case: np.ndarray, counts: np.ndarray, is_hit: np.ndarray) -> np.ndarray:
    """The cases to show, in order of need: the cells take turns, and large cells of errors have more of them."""
    by_cell = np.argsort(cell_of_case, kind="stable")
    ranks = np.empty(len(by_cell), int)  # of each case within its cell
    ranks[by_cell] = np.arange(len(by_cell)) - (counts.cumsum() - counts).repeat(counts)
    weights = counts[cell_of_case] ** np.where(is_hit, 0, 0.25)
    cases = np.flatnonzero(ranks < EXAMPLES_OF_A_CELL)
    turns = (ranks[cases] + 0.5) / weights[cases]
    return cases[np.argsort(turns, kind="stable")[:MOST_CAPTIONS]]


def image_uri(image: Image.Image, quality: int = 85) -> str:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality, optimize=True)
    return data_uri("image/jpeg", content.getvalue())


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
