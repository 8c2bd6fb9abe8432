"""The seven spatial relations between two boxes (Desai, Ramanan and Fowlkes, 2009)."""

from rcnn_context.compilation import compiled
from rcnn_context.geometry import Corners, iou

# Each completes "the other box is ... this one". Several can hold at once, so they are the bits of one number.
RELATIONS = ("far from", "near", "on top of", "above", "below", "next to", "overlapping")
FAR, NEAR, ON_TOP, ABOVE, BELOW, NEXT_TO, OVERLAP = (1 << bit for bit in range(len(RELATIONS)))

NEAR_DISTANCE = 1.5  # between the centres, in widths or heights of the box
OVERLAP_IOU = 0.5


@compiled
def relations(box: Corners, other: Corners) -> int:
    """The paper's d(i, j): the bits of the relations that say where `other` lies, as seen from `box`."""
    width = box[2] - box[0]
    height = box[3] - box[1]
    # From centre to centre. Left and right count alike, and y grows downwards.
    dx = abs(other[0] + other[2] - box[0] - box[2]) / 2
    dy = (other[1] + other[3] - box[1] - box[3]) / 2
    overlap = OVERLAP if iou(box, other) > OVERLAP_IOU else 0

    if dx > NEAR_DISTANCE * width or abs(dy) > NEAR_DISTANCE * height:
        return FAR | overlap

    direction = 0  # a box that lies diagonally has none
    if dx < width / 2:
        if dy < -height / 2:
            direction = ABOVE
        elif dy > height / 2:
            direction = BELOW
        else:
            direction = ON_TOP
    elif dx > width / 2 and abs(dy) < height / 2:
        direction = NEXT_TO
    return NEAR | direction | overlap
