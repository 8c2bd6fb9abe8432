"""Any model of timm as a backbone: convolutional, or a transformer."""

import math
from pathlib import Path
from typing import Any

import timm
import torch
from pydantic import validate_call
from timm.models import VisionTransformer, load_state_dict
from torch import Tensor
from torch.nn import functional as F

from espalier.backbones.base import Backbone, Probe, Standardise
from espalier.backbones.rescaling import rescale_convolutions
from espalier.errors import UserError, did_you_mean, some_of
from espalier.io.cache import Cache

PROBED_BLOCKS = 6  # of a transformer


class TimmBackbone(Backbone):
    @validate_call
    def __init__(self, *, name: str, weights: str | None) -> None:
        super().__init__(weights)
        if ":" in name or not timm.is_model(name):  # timm would fetch the config of an `hf-hub:` name
            raise UserError(f"timm has no model {name}.{did_you_mean(name.partition('.')[0], timm.list_models())}")
        self.name = name
        try:
            self.model = self._create(pretrained=False)
        except RuntimeError as error:
            raise UserError(f"timm cannot build {name}: {error}") from error
        facts = self.model.pretrained_cfg
        self.standardise = Standardise(facts["mean"], facts["std"])
        self.takes_any_size = getattr(self.model, "dynamic_img_size", False)
        self.only_size = facts["input_size"][1:] if facts.get("fixed_input_size") and not self.takes_any_size else None
        self.patch = self.model.patch_embed.patch_size[0] if self.takes_any_size else 1

        side = self.only_size[0] if self.only_size else 32 * max(4, self.patch)
        with torch.enable_grad():
            probe = self.eval()(torch.zeros(1, 3, side, side))
            probe.sum().backward()
        for parameter in self.parameters():  # what only the classifier used would make distributed training fail
            parameter.requires_grad_(parameter.grad is not None)
        self.zero_grad()
        self.channels, self.stride = probe.shape[1], round(side / probe.shape[2])
        self.train()

    def _create(self, **options: Any) -> Any:
        try:
            return timm.create_model(self.name, num_classes=0, dynamic_img_size=True, **options)
        except TypeError:  # only transformers know that option
            return timm.create_model(self.name, num_classes=0, **options)

    def _prepared(self, images: Tensor) -> Tensor:
        """Resized, not padded, so that the map covers the image exactly."""
        size = self.only_size or tuple(max(1, round(side / self.patch)) * self.patch for side in images.shape[2:])
        if tuple(size) != images.shape[2:]:
            images = F.interpolate(images, size, mode="bilinear")
        return self.standardise(images)

    def probes(self, images: Tensor) -> list[Probe]:
        if not isinstance(self.model, VisionTransformer) or not self.model.has_class_token:
            return super().probes(images)
        count = len(self.model.blocks)
        blocks = sorted(range(count - 1, -1, -max(1, count // PROBED_BLOCKS)))
        outputs: Any = self.model.forward_intermediates(
            self._prepared(images), blocks, True, norm=True, output_fmt="NLC", intermediates_only=True
        )
        return [
            Probe(values, (block + 1) / count, is_pooled)
            for block, (patches, tokens) in zip(blocks, outputs, strict=True)
            for values, is_pooled in ((tokens[:, 0], False), (patches.mean(1), True))
        ]

    def forward(self, images: Tensor) -> Tensor:
        images = self._prepared(images)
        features, size = self.model.forward_features(images), images.shape[2:]
        if features.ndim == 3:  # tokens, with any class tokens in front
            side = math.isqrt(features.shape[1])
            rows, columns = (size[0] // self.patch, size[1] // self.patch) if self.takes_any_size else (side, side)
            return features[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        return features.movedim(-1, 1) if getattr(self.model, "output_fmt", None) == "NHWC" else features

    def prepare_for_sgd(self) -> None:
        if self.weights not in (None, "none"):
            rescale_convolutions(self)

    def load_weights(self, weights: str, cache: Cache) -> None:
        if weights != "pretrained" and not Path(weights).is_file():
            raise UserError(f"backbone.weights={weights} is not a file. Name a weights file, pretrained or none.")

        def download(folder: Path) -> None:
            try:
                stored = self._create(pretrained=True).state_dict()
            except OSError as error:  # the hub's, not the cache's
                raise ValueError(error) from error
            torch.save(stored, folder / "weights.pt")

        try:
            # A copy in our cache, so that a node without a network never waits for the hub.
            path = cache.folder("weights", self.name, download) / "weights.pt" if weights == "pretrained" else weights
            # A classifier may be left over. Nothing may be missing, which timm's own loading would let pass.
            if missing := self.model.load_state_dict(load_state_dict(str(path)), strict=False).missing_keys:
                raise ValueError(f"it lacks {some_of(missing, 2)}.")
        except Exception as error:  # the hub, the unpickler and timm each have their own
            raise UserError(
                f"Cannot load backbone.weights={weights} into {self.name}: {str(error).strip().splitlines()[0]} "
                "Name a file with this model's weights, or start from random ones with backbone.weights=none."
            ) from error
