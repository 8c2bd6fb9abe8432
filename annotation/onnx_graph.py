"""The tagging network as a graph, from pixels to the network's own scores. Neighbours and lattice stay in Python."""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from annotation.taggers import KernelTagger
from espalier.backbones.base import as_input
from espalier.onnx_export import Graph
from espalier.pictures import Picture
from espalier.placement import paint_all, with_area


class Scorer(nn.Module):
    def __init__(self, tagger: Any) -> None:
        super().__init__()
        self.tagger = tagger
        if isinstance(tagger, KernelTagger):  # it keeps its centres in float32 from now on, not from within a trace
            tagger.head.kernel(tagger.head.centres[:1].float())

    def forward(self, *views: Tensor) -> tuple[Tensor]:
        tagger = self.tagger
        if not isinstance(tagger, KernelTagger):
            return (tagger(views[0]).softmax(1),)
        inputs = [as_input(view.flip(2) if number % 2 else view, tagger.backbone) for number, view in enumerate(views)]
        features = torch.stack([tagger.probed(images) for images in inputs]).mean(0)
        return (tagger.head.unconditioned(tagger.head.embed(features)).clamp(0, 1),)


def tagger_graph(predictor: Any) -> Graph:
    tagger = predictor.tagger

    def inputs(picture: Picture) -> dict[str, np.ndarray]:
        if not isinstance(tagger, KernelTagger):
            return {"image": paint_all([picture], tagger.side, "stretch")[0]}
        square = cv2.resize(picture.pixels, (tagger.side, tagger.side), interpolation=cv2.INTER_AREA)
        views = [with_area(square, side, tagger.backbone.stride)[None] for side in tagger.views]
        return {f"image{number or ''}": view for number, view in enumerate(views)}

    return Graph(Scorer(tagger), inputs, ("scores",), {"fit": "stretch", "labels": list(predictor.labels)})
