"""R-CNN and rescorer checkpoints, ready for pictures and for result files."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image

from espalier.checkpoints import Checkpoint
from espalier.components import Config, build
from espalier.drawing import Mark, draw_marks
from espalier.errors import UserError, some_of
from espalier.hardware import usable_cores
from espalier.pictures import Picture
from espalier.predictor import Predictor
from espalier.proposals import SelectiveSearch
from espalier.records import Candidates, Detections
from espalier.result_files import ResultFiles, picture_key
from espalier.settings import Fraction, Settings
from espalier.stages import shared_map
from rcnn_context.detection import CandidateSettings, LinearHeads, detect
from rcnn_context.network import WARP_SOURCE_SIDE, RegionNetwork, RegionSettings
from rcnn_context.rescorer import Rescorer
from rcnn_context.selection import Name, load_rescorer, name_of
from rcnn_context.views import View


class RescorerChoice(Settings):
    rescorer: Name | Literal["best"] | None

    def load(self, checkpoint: Checkpoint) -> tuple[Rescorer, float]:
        """The rescorer, and the score above which it shows an object."""
        fitted = checkpoint.result("rescorers")
        name = name_of(fitted, self.rescorer or checkpoint.config["model"]["rescoring"]["use"])
        return load_rescorer(fitted, name), fitted["cuts"][name]


class RcnnOptions(RescorerChoice):
    threshold: Fraction | None


class RcnnPredictor(Predictor):
    size = WARP_SOURCE_SIDE

    def __init__(
        self, checkpoint: Checkpoint, backbone: Config, device: torch.device, dtype: torch.dtype, **options: Any
    ) -> None:
        self.options, self.labels, model = (
            RcnnOptions(**options),
            checkpoint.blueprint["classes"],
            checkpoint.config["model"],
        )
        self.rescorer, cut = self.options.load(checkpoint)
        self.threshold = cut if self.options.threshold is None else self.options.threshold
        self.heads = LinearHeads.from_plain(checkpoint.result("heads"), device)
        self.search, self.candidates = SelectiveSearch(**model["proposals"]), CandidateSettings(**model["candidates"])
        network = RegionNetwork(build(backbone, "backbone"), len(self.labels), RegionSettings(**model["regions"]))
        checkpoint.load_into(network, "network.")
        self.network = network.to(device).for_inference(dtype)

    @torch.inference_mode()
    def __call__(self, pictures: list[Picture]) -> list[dict[str, Any]]:
        proposals = shared_map(self.search, pictures, threads=usable_cores())
        views = (
            View(self.network.source(picture), boxes, picture.size)
            for picture, boxes in zip(pictures, proposals, strict=True)
        )
        found = Candidates.join([detect(self.network, self.heads, view, self.candidates) for view in views])
        scores = self.rescorer(found)
        chosen = found.rescored(np.where(scores > self.threshold, scores, -np.inf))
        return [
            {
                "objects": [
                    {"label": self.labels[index], "score": round(float(score), 4), "box": box.round(1).tolist()}
                    for box, score, index in zip(*chosen.of(position), strict=True)
                ]
            }
            for position in range(len(pictures))
        ]

    def draw(self, picture: Picture, prediction: dict[str, Any]) -> Image.Image:
        marks = [
            Mark(one["box"], one["label"], [f"{one['label']} {one['score']:.2f}"]) for one in prediction["objects"]
        ]
        return draw_marks(picture, marks)


class ResultRescorer:
    def __init__(self, checkpoint: Checkpoint, **options: Any) -> None:
        self.rescorer, _ = RescorerChoice(**options).load(checkpoint)
        self.labels: list[str] = checkpoint.blueprint["classes"]

    def __call__(self, boxes: Any, scores: Any, labels: Sequence[str]) -> np.ndarray:
        """New scores for one picture's boxes (N, 4), in their order. A box that is dropped scores -inf."""
        if unknown := sorted(set(labels) - set(self.labels)):
            raise UserError(f"The rescorer does not know {some_of(unknown)}. It knows {some_of(self.labels)}.")
        classes = np.array([self.labels.index(label) for label in labels], int)
        boxes, scores = (torch.as_tensor(values, dtype=torch.float64).numpy(force=True) for values in (boxes, scores))
        found, places = Candidates.sorting(Detections(boxes.reshape(-1, 4), scores, classes), 0 * classes, 1)
        return self.rescorer(found)[np.argsort(places)]

    def files(self, results: ResultFiles) -> np.ndarray:
        """A new score for each detection, in the order of the files."""
        found, places = results.candidates(list({picture_key(picture) for picture in set(results.pictures)}))
        scores = np.empty(len(places))
        scores[places] = self.rescorer(found)
        return scores
