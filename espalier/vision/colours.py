"""The colours of classes in drawings."""

from collections.abc import Iterable, Sequence

# All are light enough for black text. The first ones differ most.
PALETTE = (
    *("#ffd60a", "#38bdf8", "#ff6b6b", "#4ade80", "#e879f9", "#ff9f1c", "#ffffff", "#8c9eff", "#5eead4", "#fbcfe8"),
    *("#c6f135", "#c99a6b", "#bae6fd", "#a3a3a3", "#fff3b0", "#12b5a6", "#d8c4ff", "#a3a329", "#ff5fa8", "#c1f5c8"),
)


def colours_of(labels: Iterable[str], classes: Sequence[str] = ()) -> dict[str, str]:
    """A different colour for each of an image's labels, as long as there are enough.

    A label's place among the model's `classes` decides its colour, so it has the same one in every image. With more
    classes than colours, a label whose colour is taken gets the next free one.
    """
    colours: dict[str, str] = {}
    for label in sorted(set(labels), key=lambda label: (label not in classes, label)):
        first = classes.index(label) % len(PALETTE) if label in classes else 0
        in_turn = PALETTE[first:] + PALETTE[:first]
        colours[label] = next((colour for colour in in_turn if colour not in colours.values()), in_turn[0])
    return colours
