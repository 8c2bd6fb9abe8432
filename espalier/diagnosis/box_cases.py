"""A detector's hits and errors at one threshold, one by one. They fill the confusion matrix and its examples."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from espalier.diagnosis.pictures import BOX_LEGEND, close_up, image_or_blank
from espalier.metrics.errors import Errors, Kind
from espalier.metrics.hierarchy import ClassTree
from espalier.records import Records
from espalier.report.examples import NOTHING, Examples
from espalier.report.folding import fold_classes
from espalier.report.sections import Gallery, best_and_worst
from espalier.vision.drawing import CaptionedBox, draw_boxes, fitted

RELATIONS = ("sibling", "ancestor", "unrelated")  # of a wrong class to the right one
DRAWING_SIDE = 640
HIT_COLOUR, FALSE_COLOUR, MISS_COLOUR = "#9be8a8", "#ffa3a3", "#ffd166"
DRAWING_LEGEND = f"{BOX_LEGEND} A green caption marks a hit, a red one a false detection, and an amber one a miss."


def relations(errors: Errors, tree: ClassTree) -> np.ndarray:
    """(M,) For each detection of a wrong class, an index into `RELATIONS`. The others have -1."""
    rows = np.flatnonzero(errors.kinds == Kind.WRONG_CLASS)
    pairs = (errors.detections.classes[rows], errors.objects.classes[errors.partners[rows]])
    indices = np.full(len(errors.kinds), -1)
    indices[rows] = np.select([tree.are_siblings(*pairs), tree.are_on_one_path(*pairs)], [0, 1], 2)
    return indices


def kind_of_relation[Index: (int, np.ndarray)](relation: Index) -> Index:
    """In the report's examples, each relation is a kind of its own."""
    return len(Kind) + relation


class BoxCases:
    """Each detection that reaches the threshold is a case, and so is each object that none of them accounts for.

    A detection accounts for an object if it is a hit, or if only its class is wrong. So each row of the confusion
    matrix sums to the objects of its class.

    Args:
        records: The images.
        errors: Of all detections, whatever their scores.
        classes: The names that class indices refer to.
        threshold: The lowest score that counts.
    """

    def __init__(self, records: Records, errors: Errors, classes: Sequence[str], threshold: float) -> None:
        self.records = records
        self.errors = errors
        self.classes = classes
        self.threshold = threshold
        self.is_shown = (errors.detections.scores >= threshold) & ~errors.is_ignored
        self.is_found = errors.hit_scores >= threshold  # of each object
        self._images = errors.detections.images

        misnamed = np.flatnonzero(self.is_shown & (errors.kinds == Kind.WRONG_CLASS))
        misnamed = misnamed[~self.is_found[errors.partners[misnamed]]]
        misnamed_objects, first_rows = np.unique(errors.partners[misnamed], return_index=True)
        accounts_for_partner = errors.is_hit.copy()
        accounts_for_partner[misnamed[first_rows]] = True
        self.is_unfound = ~self.is_found  # more than TIDE's misses, which no detection of any score comes near
        self.is_unfound[misnamed_objects] = False

        # The surest detections and the largest missed objects tell most.
        shown = errors.ranking[self.is_shown[errors.ranking]]
        missed = np.flatnonzero(self.is_unfound)
        missed = missed[np.argsort(-errors.objects.areas[missed], kind="stable")]
        nothing = np.full(len(missed), NOTHING)
        self.detection_rows = np.concatenate([shown, nothing])
        self.object_rows = np.concatenate([errors.partners[shown], missed])
        self.kinds = np.concatenate([errors.kinds[shown], np.full(len(missed), Kind.MISS)])
        counted_objects = np.concatenate([np.where(accounts_for_partner, errors.partners, NOTHING)[shown], missed])
        self.true_classes = np.append(errors.objects.classes, NOTHING)[counted_objects]
        self.predicted_classes = np.concatenate([errors.detections.classes[shown], nothing])

    def examples(self, tree: ClassTree | None) -> Examples:
        kinds = self.kinds.copy()
        if tree is not None:
            is_misnamed = kinds == Kind.WRONG_CLASS
            kinds[is_misnamed] = kind_of_relation(relations(self.errors, tree)[self.detection_rows[is_misnamed]])
        note = f"With a threshold of {self.threshold:.3g}. {BOX_LEGEND} Thin boxes belong to other cases."
        matrix = fold_classes(self.classes, tree)
        return Examples(
            self.classes, kinds, self.true_classes, self.predicted_classes, self._describe, self._draw, note, matrix
        )

    def galleries(self) -> list[Gallery]:
        """The images with the highest and the lowest F1."""
        image_count = len(self.records)
        hits = np.bincount(self._images[self.is_shown & self.errors.is_hit], minlength=image_count)
        detections = np.bincount(self._images[self.is_shown], minlength=image_count)
        objects = np.bincount(self.errors.objects.images, minlength=image_count)
        # Without the 1s, an image with one object would be as good, or as bad, as one with ten.
        qualities = np.where(objects > 0, (2 * hits + 1) / (detections + objects + 2), np.nan)

        def show(image: int) -> tuple[Image.Image, str]:
            counts = f"{hits[image]} of {objects[image]} found, {detections[image] - hits[image]} false"
            return self._draw_image(image), f"{self.records[image].file}: {counts}"

        return best_and_worst("images", qualities, show, DRAWING_LEGEND)

    def _describe(self, case: int) -> str:
        errors = self.errors
        detection, target = self.detection_rows[case], self.object_rows[case]
        file = self.records.path(self._image_of(case)).name
        if detection == NOTHING:
            score = errors.hit_scores[target]
            reason = f", found only at a score of {score:.2f}" if score > -np.inf else ""
            return f"miss: {self._name_of(target)}{reason}\n{file}"
        text = f"{Kind(self.kinds[case]).words}: {self._caption_of(detection)}"
        if target != NOTHING:
            text += f", IoU {errors.ious[detection]:.2f} with {self._name_of(target)}"
        return f"{text}\n{file}"

    def _draw(self, case: int) -> Image.Image:
        image = self._image_of(case)
        marks = []
        for row in self._shown_in(image):
            marks.append(self._detection_mark(row, is_captioned=row == self.detection_rows[case]))
        for row in self._objects_in(image):
            marks.append(self._object_mark(row, is_captioned=row == self.object_rows[case]))
        return close_up(self.records, image, marks, self.classes)

    def _draw_image(self, image: int) -> Image.Image:
        """Mistakes come first, so that their captions find room."""
        objects = self._objects_in(image)
        marks = [self._object_mark(row, is_captioned=True) for row in objects if not self.is_found[row]]
        detections = sorted(self._shown_in(image), key=lambda row: bool(self.errors.is_hit[row]))
        marks += [self._detection_mark(row, is_captioned=True) for row in detections]
        marks += [self._object_mark(row, is_captioned=False) for row in objects if self.is_found[row]]
        pixels = image_or_blank(self.records, image, np.array([mark.box for mark in marks]), DRAWING_SIDE)
        return fitted(draw_boxes(pixels, marks, self.classes), (DRAWING_SIDE, DRAWING_SIDE))

    def _detection_mark(self, row: int, is_captioned: bool) -> CaptionedBox:
        detections = self.errors.detections
        sign, colour = ("✓", HIT_COLOUR) if self.errors.is_hit[row] else ("✗", FALSE_COLOUR)
        lines = [f"{sign} {self._caption_of(row)}"] if is_captioned else []
        label = self.classes[detections.classes[row]]
        return CaptionedBox(detections.boxes[row].tolist(), label, lines, caption_colour=colour)

    def _object_mark(self, row: int, is_captioned: bool) -> CaptionedBox:
        name = self._name_of(row)
        lines = [f"missed {name}"] if is_captioned else []
        box = self.errors.objects.corners[row].tolist()
        return CaptionedBox(box, name, lines, is_dashed=True, caption_colour=MISS_COLOUR)

    def _shown_in(self, image: int) -> list[int]:
        return [row for row in range(*self.errors.detections.starts[image : image + 2]) if self.is_shown[row]]

    def _objects_in(self, image: int) -> range:
        return range(*np.searchsorted(self.errors.objects.images, [image, image + 1]))

    def _image_of(self, case: int) -> int:
        if self.detection_rows[case] == NOTHING:
            return int(self.errors.objects.images[self.object_rows[case]])
        return int(self._images[self.detection_rows[case]])

    def _name_of(self, target: int) -> str:
        return self.classes[self.errors.objects.classes[target]]

    def _caption_of(self, detection: int) -> str:
        detections = self.errors.detections
        return f"{self.classes[detections.classes[detection]]} {detections.scores[detection]:.2f}"
