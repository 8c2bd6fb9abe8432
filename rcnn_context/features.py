"""What the boosted trees know of a candidate: itself, and the other boxes of its image."""

import numpy as np

from rcnn_context.relations import area, compiled, corners, intersection

MAX_NEIGHBOURS = 200  # the highest-scored boxes of an image; the rest say next to nothing
OWN_CUES = (
    *("confidence", "class", "rank", "rank in class", "share of the class's best", "image's best"),
    *("log width", "log height", "log area", "log aspect", "x", "y", "margin", "area against the class's best"),
)
# Each over three groups of neighbours: better ones of its class, worse ones of its class, those of other classes.
NEIGHBOUR_CUES = (
    *("most IoU", "most IoU x confidence", "sum of IoU^2 x confidence", "sum of IoU^6 x confidence"),
    *("most inside one", "most inside one x confidence", "most around one x confidence", "sum around x confidence"),
)
IMAGE_CUES = ("IoU with the vote", "area against the vote", "share of its place")
CUE_COUNT = len(OWN_CUES) + 3 * len(NEIGHBOUR_CUES) + len(IMAGE_CUES)
CONFIDENCE_COLUMN, CLASS_COLUMN = OWN_CUES.index("confidence"), OWN_CUES.index("class")
_OWN, _GROUP = len(OWN_CUES), len(NEIGHBOUR_CUES)


@compiled
def cues(
    boxes: np.ndarray,
    confidences: np.ndarray,
    classes: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    class_count: int,
) -> np.ndarray:
    """A row of CUE_COUNT for each candidate that `rows` marks."""
    table, filled = np.zeros((rows.sum(), CUE_COUNT), np.float32), 0
    # These have an entry for each class. Clearing them whole for each box would cost time with the number of classes.
    leaders = np.full(class_count, -1)  # the image's best box
    seen = np.zeros(class_count)  # how many rows of the image are filled
    claims = np.zeros(class_count)  # the largest IoU x confidence of a neighbour
    claimed_box = np.full(class_count, -1)  # the box that `claims` is about
    for image in range(len(starts) - 1):
        start, end = starts[image], starts[image + 1]
        # Result files do not state an image's size. Its candidates reach about as far.
        width, height = 1.0, 1.0
        for i in range(start, end):
            width, height = max(width, boxes[i, 2]), max(height, boxes[i, 3])
            if leaders[classes[i]] < start:
                leaders[classes[i]] = i
                seen[classes[i]] = 0

        for i in range(start, end):
            if not rows[i]:
                continue
            box, own, leader, row = corners(boxes, i), classes[i], leaders[classes[i]], table[filled]
            filled += 1
            across, down = np.log(max(box[2] - box[0], 1e-3) / width), np.log(max(box[3] - box[1], 1e-3) / height)
            margin = min(box[0] / width, box[1] / height, 1 - box[2] / width, 1 - box[3] / height)
            own_cues = (
                *(confidences[i], float(own), float(i - start), seen[own]),
                *(confidences[i] / max(confidences[leader], 1e-9), confidences[start], across, down, across + down),
                *(
                    across - down + np.log(width / height),
                    (box[0] + box[2]) / 2 / width,
                    (box[1] + box[3]) / 2 / height,
                ),
                *(margin, np.log(area(box) / area(corners(boxes, leader)))),
            )
            for column in range(_OWN):
                row[column] = own_cues[column]
            seen[own] += 1

            # The vote is the mean of the boxes that lie about here, weighted by overlap and confidence.
            votes = max(confidences[i], 1e-9)
            x1, y1, x2, y2 = box[0] * votes, box[1] * votes, box[2] * votes, box[3] * votes
            all_claims = 0.0
            for j in range(start, min(end, start + MAX_NEIGHBOURS)):
                other, weight = corners(boxes, j), confidences[j]
                common = intersection(box, other)
                if j == i or common == 0:
                    continue
                overlap, inside, around = (
                    common / (area(box) + area(other) - common),
                    common / area(box),
                    common / area(other),
                )
                at = _OWN + _GROUP * (2 if classes[j] != own else 0 if j < i else 1)
                row[at], row[at + 1] = max(row[at], overlap), max(row[at + 1], overlap * weight)
                row[at + 2] += overlap**2 * weight
                row[at + 3] += overlap**6 * weight
                row[at + 4], row[at + 5] = max(row[at + 4], inside), max(row[at + 5], inside * weight)
                row[at + 6] = max(row[at + 6], around * weight)
                row[at + 7] += around * weight
                earlier_claim = claims[classes[j]] if claimed_box[classes[j]] == i else 0.0
                claims[classes[j]] = max(earlier_claim, overlap * weight)
                claimed_box[classes[j]] = i
                all_claims += claims[classes[j]] - earlier_claim
                if overlap > 0.3:
                    vote = overlap * weight
                    x1, y1, x2, y2 = (
                        x1 + vote * other[0],
                        y1 + vote * other[1],
                        x2 + vote * other[2],
                        y2 + vote * other[3],
                    )
                    votes += vote

            voted, at = (x1 / votes, y1 / votes, x2 / votes, y2 / votes), _OWN + 3 * _GROUP
            common = intersection(box, voted)
            row[at], row[at + 1] = common / (area(box) + area(voted) - common), np.log(area(box) / area(voted))
            row[at + 2] = confidences[i] / (confidences[i] + all_claims + 1e-9)
    return table
