"""A made-up detector's results, for any number of classes."""

from pathlib import Path

import numpy as np

from espalier.records import Box, Candidates, Detections, Record, Records

OBJECTS = 6  # in an image
RIGHT_CLASS = 0.4  # the share of candidates that have their object's class


def made_up_results(class_count: int, image_count: int, candidate_count: int) -> tuple[Records, Candidates, list[str]]:
    """The ground truth, `candidate_count` candidates for each image, and the class names.

    All classes are equally likely, which makes the most class pairs occur.
    """
    rng = np.random.default_rng(0)
    names = [f"class {index}" for index in range(class_count)]
    records = []
    detections = []
    for image in range(image_count):
        top_left = rng.uniform(0, 400, (OBJECTS, 2))
        sides = rng.uniform(40, 200, (OBJECTS, 2))
        boxes = np.hstack([top_left, top_left + sides])
        classes = rng.integers(class_count, size=OBJECTS)
        objects = tuple(Box(names[index], *box) for index, box in zip(classes, boxes.tolist(), strict=True))
        records.append(Record(f"{image}.jpg", objects))

        targets = rng.integers(OBJECTS, size=candidate_count)
        errors = rng.uniform(-0.3, 0.3, (candidate_count, 4))
        guessed_boxes = boxes[targets] + errors * np.tile(sides[targets], 2)
        is_right = rng.random(candidate_count) < RIGHT_CLASS
        guessed_classes = np.where(is_right, classes[targets], rng.integers(class_count, size=candidate_count))
        scores = rng.random(candidate_count) * np.where(is_right, 1, 0.6)
        detections.append(Detections(guessed_boxes, scores, guessed_classes))
    return Records.pack(Path(), records), Candidates.join(detections), names
