"""The tagging network as an ONNX graph, from pixels to its own scores. Neighbours and the lattice stay in Python."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from annotation.predictor import TagPredictor
from annotation.taggers.kernel_head import KernelHead
from annotation.taggers.networks import KernelTagger, Tagger, is_mirrored
from espalier.backbones.base import as_input
from espalier.inference.onnx_export import Graph
from espalier.inference.onnx_inputs import SQUARE_INPUT, PreparedImage
from espalier.vision.images import read_image

UNUSED_OPTIONS = dict.fromkeys(
    ("keywords", "tags", "count", "threshold", "add_tags", "balanced", "explain", "beside_photos"),
    "the graph gives the network's score for each tag that it has learnt",
)


class SoftmaxGraph(nn.Module):
    def __init__(self, tagger: Tagger) -> None:
        super().__init__()
        self.tagger = tagger

    def forward(self, image: Tensor) -> tuple[Tensor]:
        """From RGB bytes (1, H, W, 3) to scores (1, T)."""
        return (self.tagger(image).softmax(1),)


class KernelGraph(nn.Module):
    def __init__(self, tagger: KernelTagger, siglip: Tagger | None, head: KernelHead) -> None:
        super().__init__()
        self.tagger = tagger
        self.siglip = siglip
        self.head = head

    def forward(self, *views: Tensor) -> tuple[Tensor]:
        """From one image at several sizes, each as RGB bytes (1, H, W, 3), to scores (1, T). SigLIP's is last."""
        features_by_view = []
        for number, view in enumerate(views[: len(self.tagger.views)]):
            if is_mirrored(number):
                view = view.flip(2)
            features_by_view.append(self.tagger.probe(as_input(view, self.tagger.backbone)))
        features = torch.stack(features_by_view).mean(0)
        if isinstance(self.siglip, KernelTagger):
            features = torch.cat([features, self.siglip.probe(as_input(views[-1], self.siglip.backbone))], dim=1)
        features = features.half().float()  # the predictor rounds them too, and the head's scaling may magnify that
        scores = self.head.unconditioned(features, self.head.kernel.embed(features))
        return (scores.clamp(0, 1),)


def tagger_graph(predictor: TagPredictor) -> Graph:
    tagger = predictor.tagger
    head = predictor.head
    network: nn.Module
    facts: dict[str, object]
    if isinstance(tagger, KernelTagger) and isinstance(head, KernelHead):
        siglip = next(iter(predictor.taggers[1:]), None)
        network = KernelGraph(tagger, siglip, head)
        inputs = {_input_name(number): [1, side, side, 3] for number, side in enumerate(tagger.views)}
        facts = {"inputs": inputs, "fit": "area", "step": tagger.backbone.stride}
        if siglip:
            inputs[SQUARE_INPUT] = [1, siglip.side, siglip.side, 3]
    else:
        network = SoftmaxGraph(tagger)
        facts = {"inputs": {"image": [1, tagger.side, tagger.side, 3]}, "fit": "stretch"}
    facts |= {"shrink_to": predictor.size, "outputs": ["scores"], "labels": list(predictor.labels)}
    return Graph(network, facts, partial(_differences, predictor), UNUSED_OPTIONS)


def _input_name(view_number: int) -> str:
    return f"image{view_number}" if view_number > 0 else "image"


def _differences(predictor: TagPredictor, path: Path, _: PreparedImage, outputs: dict[str, np.ndarray]) -> np.ndarray:
    """(1,): the largest difference between the graph's and the predictor's score for any tag of the image."""
    expected = predictor.network_scores([read_image(path, predictor.size)])
    return np.abs(outputs["scores"] - expected).max(1)
