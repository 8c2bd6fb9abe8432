"""Images of all candidates above the chosen layout."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from espalier.metrics.voc import image_scores, match
from espalier.records import Candidates, Records
from espalier.report.sections import Gallery, best_and_worst
from espalier.vision.drawing import Mark, draw_marks
from espalier.vision.images import DecodedImage, read_record_image
from espalier.vision.transforms import GREY

SIDE = 480


def layout_galleries(
    records: Records, found: Candidates, scores: np.ndarray, cut: float, classes: Sequence[str]
) -> list[Gallery]:
    def show(row: int) -> tuple[Image.Image, str]:
        record, (boxes, _, indices) = records[row], found.of(row)
        if (records.root / record.file).is_file():
            image = read_record_image(records.root, record, SIDE)
        else:  # rescoring needs no images, so draw on a blank one
            width, height = record.size if all(record.size) else boxes[:, 2:].max(0, initial=1).astype(int).tolist()
            blank = np.full(
                (max(1, SIDE * height // max(width, height)), max(1, SIDE * width // max(width, height)), 3), GREY
            )
            image = DecodedImage(blank.astype(np.uint8), (width, height))
        marks = [
            (Mark(box.tolist(), classes[index], [f"{classes[index]} {score:.2f}"]), score)
            for box, index, score in zip(boxes, indices, scores[found.starts[row] :], strict=False)
        ]
        truth = ", ".join(sorted(box.label for box in record.boxes if not box.ignore)) or "nothing"
        everything = draw_marks(image, [mark._replace(lines=[]) for mark, _ in marks])
        chosen = draw_marks(image, [mark for mark, score in marks if score > cut])
        chosen.thumbnail((SIDE, SIDE))
        both = Image.new("RGB", (chosen.width, 2 * chosen.height))
        both.paste(everything.resize(chosen.size))
        both.paste(chosen, (0, chosen.height))
        return both, f"{record.file}: all {len(marks)} candidates, and the chosen layout. Truth: {truth}"

    merits = image_scores(records, found, match(records, found, classes), np.where(scores > cut, 1.0, 0.0))
    return best_and_worst("images", merits, show)
