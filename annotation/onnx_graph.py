"""The tagging network as a graph, from pixels to the network's own scores. Neighbours and lattice stay in Python."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from annotation.predictor import TagPredictor
from annotation.taggers.networks import KernelTagger
from espalier.backbones.base import as_input
from espalier.backbones.timm_models import TimmBackbone
from espalier.inference.onnx_export import Graph
from espalier.inference.onnx_inputs import Prepared
from espalier.vision.images import read_image

UNUSED_OPTIONS = dict.fromkeys(
    ("tags", "count", "threshold", "balanced", "explain"), "the graph gives the network's score for every tag"
)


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
        features = torch.stack([_probed(tagger, images) for images in inputs]).mean(0)
        features = features.half().float()  # as the predictor rounds them, which the head's scaling may magnify
        return (tagger.head.unconditioned(tagger.head.embed(features)).clamp(0, 1),)


def _probed(tagger: KernelTagger, images: Tensor) -> Tensor:
    """A timm backbone rounds sides to whole patches with `round`, which cannot be traced. So it is told the size."""
    backbone = tagger.backbone
    if not isinstance(backbone, TimmBackbone) or backbone.only_size:
        return tagger.probed(images)
    patch = backbone.patch
    # In whole numbers. As with `round`, a half goes to the even one.
    patch_counts = [(2 * side + patch - 1 + side // patch % 2) // (2 * patch) for side in images.shape[2:]]
    backbone.only_size = tuple(count * patch for count in patch_counts)
    try:
        return tagger.probed(images)
    finally:
        backbone.only_size = None


def tagger_graph(predictor: TagPredictor) -> Graph:
    tagger = predictor.tagger
    facts: dict[str, Any]
    if isinstance(tagger, KernelTagger):
        inputs = {f"image{number or ''}": [1, side, side, 3] for number, side in enumerate(tagger.views)}
        facts = {"inputs": inputs, "fit": "area", "step": tagger.backbone.stride}
    else:
        facts = {"inputs": {"image": [1, tagger.side, tagger.side, 3]}, "fit": "stretch"}
    facts |= {"shrink_to": predictor.size, "outputs": ["scores"], "labels": list(predictor.labels)}
    return Graph(Scorer(tagger), facts, partial(_differences, predictor), UNUSED_OPTIONS)


def _differences(predictor: TagPredictor, path: Path, _: Prepared, outputs: dict[str, np.ndarray]) -> np.ndarray:
    """One for the image: the largest over its tags."""
    expected = predictor.network_scores([read_image(path, predictor.size)])
    return np.abs(outputs["scores"] - expected).max(1)
