"""Label-only images with predictions for the report and for wandb, drawn as `predict` draws them by default."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from espalier.records import Records
from espalier.report.sections import EXTREMES, Gallery, best_and_worst
from espalier.settings.defaults import default_settings
from espalier.vision.images import read_record_image
from espalier.vision.transforms import Fit, resize_all
from yolo9000.descriptions import describe_objects
from yolo9000.drawing import draw_objects
from yolo9000.evaluation.scoring import LabelScores
from yolo9000.models.head import HeadOutput
from yolo9000.models.network import TreeNetwork
from yolo9000.options import DataLabels, DetectorSettings, prediction_options
from yolo9000.postprocess import postprocess

LONGEST_SIDE = 640


class Visualiser:
    """Runs the network again on the few images that the report shows.

    Args:
        network: In its form for inference.
        output_for: Gives the network's output for an image, from its file or from its input (1, H, W, 3).
        nodes: The node of each label.
        size: The side of the network's input.
        fit: How an image is resized to that.
        threshold: The one that validation has chosen, if any.
    """

    def __init__(
        self,
        network: TreeNetwork,
        output_for: Callable[[Path, Tensor], HeadOutput],
        nodes: Mapping[str, int],
        size: int,
        fit: Fit,
        threshold: float | None,
    ) -> None:
        self.network = network
        self.output_for = output_for
        self.nodes = nodes
        self.size = size
        self.fit = fit
        settings = default_settings(DetectorSettings, "predictor/yolo9000")
        self.options = prediction_options(settings, network.head, DataLabels(nodes, threshold=threshold))

    def galleries(self, records: Records, scores: LabelScores) -> list[Gallery]:
        """The best and the worst images, and some that got a broader label than their own."""
        draw = partial(self._draw_with_caption, records)
        galleries = best_and_worst("label-only images", scores.per_image, draw)
        step = max(1, len(scores.unsure_images) // EXTREMES)
        if unsure_images := scores.unsure_images[::step][:EXTREMES]:
            galleries.append(Gallery("Unsure, so it names a broader class", list(map(draw, unsure_images))))
        return galleries

    def _draw_with_caption(self, records: Records, row: int) -> tuple[Image.Image, str]:
        record = records[row]
        head = self.network.head
        image = read_record_image(records.root, record, self.size)
        batch, (transform,) = resize_all([image], self.size, self.fit, self.network.cell)
        output = self.output_for(records.path(row), torch.from_numpy(batch))
        (detections,) = postprocess(output, head, self.options)

        drawing = draw_objects(image, describe_objects(detections, head.tree, transform, image.size), [])
        drawing.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        return drawing, f"{record.file}. Ground truth: {head.tree.names[self.nodes[record.labels[0]]]}"
