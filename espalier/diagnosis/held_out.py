"""Predictions for labelled images, by a model that has not learnt from them. Label issues are found in these."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from espalier.records import Candidates, Records


class HeldOutBoxes(NamedTuple):
    records: Records
    classes: Sequence[str]
    detections: Candidates  # with scores from 0 to 1, down to very low ones


class HeldOutLabels(NamedTuple):
    """Of images that have one label each."""

    records: Records
    classes: Sequence[str]
    likeliest: Candidates  # a few classes for each image. Their boxes do not count


class HeldOutTags(NamedTuple):
    records: Records
    tags: Sequence[str]
    targets: np.ndarray  # (images, tags) booleans
    scores: np.ndarray  # (images, tags) from 0 to 1, for images that were given none of their tags


type HeldOut = HeldOutBoxes | HeldOutLabels | HeldOutTags
