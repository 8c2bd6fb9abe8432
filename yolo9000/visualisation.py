"""Images with predictions, for the report and for wandb, drawn as `predict.py` draws them by default."""

from collections.abc import Mapping
from functools import partial

import torch
from PIL import Image

from espalier.records import Records
from espalier.report.sections import EXTREMES, Gallery, best_and_worst
from espalier.settings.defaults import default_settings
from espalier.vision.images import read_record_image
from espalier.vision.transforms import Fit, resize_all
from yolo9000.evaluation import Scores
from yolo9000.models.detector import Detector
from yolo9000.naming import NamingSettings, ObjectNamer, draw_objects

LONGEST_SIDE = 640


class Painter:
    def __init__(self, detector: Detector, nodes: Mapping[str, int], size: int, fit: Fit) -> None:
        settings = default_settings(NamingSettings, "predictor/yolo9000")
        self.detector, self.nodes, self.size, self.fit = detector, nodes, size, fit
        self.namer = ObjectNamer(detector.head, nodes, settings)

    def galleries(self, source: str, records: Records, scores: Scores) -> list[Gallery]:
        show = partial(self._show, records)
        galleries = best_and_worst("box images" if source == "boxes" else "label-only images", scores.merits, show)
        if unsure := scores.unsure[:: max(1, len(scores.unsure) // EXTREMES)][:EXTREMES]:
            galleries.append(Gallery("Unsure, so it names a broader class", list(map(show, unsure))))
        return galleries

    def _show(self, records: Records, row: int) -> tuple[Image.Image, str]:
        record, head = records[row], self.detector.head
        image = read_record_image(records.root, record, self.size)
        images, transforms = resize_all([image], self.size, self.fit)
        features = self.detector(torch.from_numpy(images).to(head.anchors.device))
        drawn = draw_objects(image, self.namer(features, transforms, [image.size])[0])
        drawn.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        labels = record.labels or [box.label for box in record.boxes if not box.ignore]
        truth = sorted({head.tree.names[self.nodes[label]] for label in labels})
        return drawn, f"{record.file}. Truth: {', '.join(truth) or 'nothing'}"
