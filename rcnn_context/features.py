"""What the boosted rescorer knows of a candidate: its own box and score, and the other boxes of its image."""

import numpy as np

from rcnn_context.compilation import compiled
from rcnn_context.confidence import log_odds
from rcnn_context.geometry import Corners, area, corners, intersection, iou

MAX_NEIGHBOURS = 200  # the highest-scored boxes of an image. The rest say next to nothing
MIN_VOTING_IOU = 0.3

# The columns of the feature table. Stored models refer to them by number, so the numbers must stay.
# First, the candidate itself. Lengths are fractions of the image.
CONFIDENCE = 0
CLASS = 1
RANK = 2  # in its image, from 0
RANK_IN_CLASS = 3
RELATIVE_CONFIDENCE = 4  # over that of the best box of its class
BEST_CONFIDENCE = 5  # in its image
LOG_WIDTH = 6
LOG_HEIGHT = 7
LOG_AREA = 8
LOG_ASPECT_RATIO = 9
CENTRE_X = 10
CENTRE_Y = 11
MARGIN = 12  # to the nearest edge of the image
LOG_RELATIVE_AREA = 13  # over that of the best box of its class

# Then three groups of neighbours, which are the boxes that overlap the candidate. Each group starts at this column:
BETTER_OF_ITS_CLASS = 14
WORSE_OF_ITS_CLASS = 22
OTHER_CLASSES = 30
# A group has these columns. "Weighted" means multiplied by the neighbour's confidence.
MAX_IOU = 0
MAX_WEIGHTED_IOU = 1
SUM_WEIGHTED_IOU_2 = 2  # of IoU^2
SUM_WEIGHTED_IOU_6 = 3  # of IoU^6, which counts only near-duplicates
MAX_INSIDE = 4  # the share of the candidate that lies inside a neighbour
MAX_WEIGHTED_INSIDE = 5
MAX_WEIGHTED_AROUND = 6  # the share of a neighbour that lies inside the candidate
SUM_WEIGHTED_AROUND = 7

# Last, all neighbours together. The voted box is the mean of the candidate and of its close neighbours.
VOTED_BOX_IOU = 38
LOG_AREA_OVER_VOTED_BOX = 39
CONFIDENCE_SHARE = 40  # its confidence, over that plus each class's largest weighted IoU with it

FEATURE_COUNT = 41


def smooth_features(table: np.ndarray) -> np.ndarray:
    """The table in the form that suits a linear model or a network."""
    smooth = np.arcsinh(3 * table)  # pulls in the long tails
    smooth[:, CLASS] = log_odds(table[:, CONFIDENCE])  # a class's index is no quantity, so its column is free
    return smooth


@compiled
def feature_table(
    boxes: np.ndarray,
    confidences: np.ndarray,
    classes: np.ndarray,
    starts: np.ndarray,
    is_wanted: np.ndarray,
    class_count: int,
) -> np.ndarray:
    """Describe candidates, which are ordered as in `Candidates`.

    Args:
        boxes: (M, 4) in pixels.
        confidences: (M,) from 0 to 1.
        classes: (M,) each below `class_count`.
        starts: (images + 1,) where each image's candidates begin.
        is_wanted: (M,) which candidates get a row. The others still count as neighbours.
        class_count: How many classes there are.

    Returns:
        (wanted candidates, FEATURE_COUNT) in float32.
    """
    table = np.zeros((is_wanted.sum(), FEATURE_COUNT), np.float32)
    row_count = 0
    # These have an entry for each class. They are never cleared whole, which would cost time with the class count.
    best_of_class = np.full(class_count, -1)  # stale if it lies before the image's first candidate
    next_rank_in_class = np.zeros(class_count)
    class_overlaps = np.zeros(class_count)
    class_overlap_owners = np.full(class_count, -1)

    for image in range(len(starts) - 1):
        start = starts[image]
        end = starts[image + 1]
        # Result files do not state an image's size. Its candidates reach about as far.
        image_width = 1.0
        image_height = 1.0
        for i in range(start, end):
            image_width = max(image_width, boxes[i, 2])
            image_height = max(image_height, boxes[i, 3])
            if best_of_class[classes[i]] < start:
                best_of_class[classes[i]] = i
                next_rank_in_class[classes[i]] = 0

        for i in range(start, end):
            if not is_wanted[i]:
                continue
            row = table[row_count]
            row_count += 1
            best = best_of_class[classes[i]]

            row[CONFIDENCE] = confidences[i]
            row[CLASS] = classes[i]
            row[RANK] = i - start
            row[RANK_IN_CLASS] = next_rank_in_class[classes[i]]
            next_rank_in_class[classes[i]] += 1
            row[RELATIVE_CONFIDENCE] = confidences[i] / max(confidences[best], 1e-9)
            row[BEST_CONFIDENCE] = confidences[start]
            _describe_shape(row, corners(boxes, i), corners(boxes, best), image_width, image_height)

            neighbours = range(start, min(end, start + MAX_NEIGHBOURS))
            _describe_neighbours(row, i, neighbours, boxes, confidences, classes, class_overlaps, class_overlap_owners)
    return table


@compiled
def _describe_shape(
    row: np.ndarray, box: Corners, best_box_of_class: Corners, image_width: float, image_height: float
) -> None:
    x1, y1, x2, y2 = box
    log_width = np.log(max(x2 - x1, 1e-3) / image_width)
    log_height = np.log(max(y2 - y1, 1e-3) / image_height)
    row[LOG_WIDTH] = log_width
    row[LOG_HEIGHT] = log_height
    row[LOG_AREA] = log_width + log_height
    row[LOG_ASPECT_RATIO] = log_width - log_height + np.log(image_width / image_height)
    row[CENTRE_X] = (x1 + x2) / 2 / image_width
    row[CENTRE_Y] = (y1 + y2) / 2 / image_height
    row[MARGIN] = min(x1 / image_width, y1 / image_height, 1 - x2 / image_width, 1 - y2 / image_height)
    row[LOG_RELATIVE_AREA] = np.log(area(box) / area(best_box_of_class))


@compiled
def _describe_neighbours(
    row: np.ndarray,
    i: int,
    neighbours: range,
    boxes: np.ndarray,
    confidences: np.ndarray,
    classes: np.ndarray,
    class_overlaps: np.ndarray,
    class_overlap_owners: np.ndarray,
) -> None:
    """Fill the columns of candidate `i` that depend on its neighbours, in one pass over them.

    The last two arguments are working memory. `class_overlaps` has each class's largest weighted IoU so far, with the
    candidate that `class_overlap_owners` names.
    """
    box = corners(boxes, i)
    total_votes = max(confidences[i], 1e-9)
    voted_sum = _add_scaled((0.0, 0.0, 0.0, 0.0), box, total_votes)
    total_class_overlap = 0.0

    for j in neighbours:
        neighbour = corners(boxes, j)
        common_area = intersection(box, neighbour)
        if j == i or common_area == 0:
            continue
        weight = confidences[j]
        overlap = common_area / (area(box) + area(neighbour) - common_area)
        inside = common_area / area(box)
        around = common_area / area(neighbour)
        weighted_overlap = overlap * weight

        if classes[j] != classes[i]:
            group = OTHER_CLASSES
        elif j < i:
            group = BETTER_OF_ITS_CLASS
        else:
            group = WORSE_OF_ITS_CLASS
        row[group + MAX_IOU] = max(row[group + MAX_IOU], overlap)
        row[group + MAX_WEIGHTED_IOU] = max(row[group + MAX_WEIGHTED_IOU], weighted_overlap)
        row[group + SUM_WEIGHTED_IOU_2] += overlap**2 * weight
        row[group + SUM_WEIGHTED_IOU_6] += overlap**6 * weight
        row[group + MAX_INSIDE] = max(row[group + MAX_INSIDE], inside)
        row[group + MAX_WEIGHTED_INSIDE] = max(row[group + MAX_WEIGHTED_INSIDE], inside * weight)
        row[group + MAX_WEIGHTED_AROUND] = max(row[group + MAX_WEIGHTED_AROUND], around * weight)
        row[group + SUM_WEIGHTED_AROUND] += around * weight

        earlier_overlap = class_overlaps[classes[j]] if class_overlap_owners[classes[j]] == i else 0.0
        class_overlaps[classes[j]] = max(earlier_overlap, weighted_overlap)
        class_overlap_owners[classes[j]] = i
        total_class_overlap += class_overlaps[classes[j]] - earlier_overlap

        if overlap > MIN_VOTING_IOU:
            voted_sum = _add_scaled(voted_sum, neighbour, weighted_overlap)
            total_votes += weighted_overlap

    x1, y1, x2, y2 = voted_sum
    voted_box = (x1 / total_votes, y1 / total_votes, x2 / total_votes, y2 / total_votes)
    row[VOTED_BOX_IOU] = iou(box, voted_box)
    row[LOG_AREA_OVER_VOTED_BOX] = np.log(area(box) / area(voted_box))
    row[CONFIDENCE_SHARE] = confidences[i] / (confidences[i] + total_class_overlap + 1e-9)


@compiled
def _add_scaled(total: Corners, box: Corners, factor: float) -> Corners:
    return (
        total[0] + factor * box[0],
        total[1] + factor * box[1],
        total[2] + factor * box[2],
        total[3] + factor * box[3],
    )
