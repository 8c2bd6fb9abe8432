"""What is wrong with images that can be read: empty boxes, unknown classes, and copies in two splits.

Each problem is a sentence that names its file.
"""

from collections.abc import Collection, Iterator

import numpy as np

from espalier.loading.identities import Identified
from espalier.records import Records
from espalier.vision.images import image_size

OUTSIDE_SLACK = 1.0  # pixels


def image_sizes(records: Records, max_opened: int | None = None) -> np.ndarray:
    """(images, 2): widths and heights, or 0 where they are not known.

    Where an image has boxes and its annotation states no size, its file is opened, up to `max_opened` times.
    """
    sizes = records.sizes.copy()
    has_boxes = records.boxes.ends > records.boxes.starts
    lacks_size = sizes.min(axis=1) <= 0
    for row in np.flatnonzero(has_boxes & lacks_size)[:max_opened].tolist():
        sizes[row] = image_size(records.path(row)) or 0
    return sizes


def box_problems(records: Records, sizes: np.ndarray) -> Iterator[str]:
    """Boxes that are empty or reach outside their images, whose `sizes` (images, 2) are 0 where not known."""
    boxes = records.box_table()
    top_left, bottom_right = boxes.corners[:, :2], boxes.corners[:, 2:]
    limits = sizes[boxes.images]
    is_empty = (bottom_right - top_left).min(axis=1, initial=np.inf) <= 0
    starts_outside = (top_left < -OUTSIDE_SLACK).any(axis=1)
    ends_outside = ((bottom_right > limits + OUTSIDE_SLACK) & (limits > 0)).any(axis=1)

    for index in np.flatnonzero(is_empty | starts_outside | ends_outside).tolist():
        label = records.classes[boxes.classes[index]]
        corners = ", ".join(f"{value:g}" for value in boxes.corners[index])
        problem = "is empty" if is_empty[index] else "reaches outside the image"
        yield f"{records.path(boxes.images[index])}: the box of {label} at {corners} {problem}."


def unknown_classes(records: Records, known: Collection[str]) -> Iterator[str]:
    for record in records:
        labels = {*record.labels, *(box.label for box in record.boxes)}
        for label in sorted(labels.difference(known)):
            yield f"{records.root / record.file}: {label} is unknown: no training image has it."


def copied_images(train: Identified, held_out: Identified, purpose: str) -> Iterator[str]:
    """The images of a split for `purpose`, validation or test, that are training images too."""
    shared, train_rows, _ = np.intersect1d(train.identities, held_out.identities, return_indices=True)
    for row in np.flatnonzero(np.isin(held_out.identities, shared)).tolist():
        original = train.records.path(train_rows[np.searchsorted(shared, held_out.identities[row])])
        yield f"{held_out.records.path(row)}: this {purpose} image is the same as the training image {original}."
