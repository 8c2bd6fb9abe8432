"""Any model of timm as a backbone: convolutional, or a transformer."""

import math
from pathlib import Path
from typing import Any, Self, cast

import timm
import torch
from pydantic import validate_call
from timm.models import VisionTransformer, load_state_dict
from torch import Tensor
from torch.nn import functional as F

from espalier.backbones.base import Backbone, Probe, Standardise
from espalier.backbones.dense import use_onednn_linear
from espalier.backbones.rescaling import rescale_convolutions
from espalier.errors import UserError, did_you_mean, some_of
from espalier.io.cache import Cache

PROBED_BLOCKS = 6  # about so many of a transformer's blocks give `probes`


class TimmBackbone(Backbone):
    """A model of timm, without its classifier.

    Args:
        name: One that `timm.list_models` knows, such as `resnet18`. It may end in the tag of its weights.
        weights: See `Backbone`.
    """

    winograd_tile = 5  # at 320 pixels, a convolutional network's maps then need no padding
    takes_any_size: bool  # true for a transformer that adapts its position embeddings to the input
    fixed_size: tuple[int, ...] | None  # the height and width, if the model takes no others
    patch: int  # the input's sides are rounded to multiples of this

    @validate_call
    def __init__(self, *, name: str, weights: str | None) -> None:
        super().__init__(weights)
        if ":" in name or not timm.is_model(name):  # timm would fetch the config of an `hf-hub:` name
            architecture = name.partition(".")[0]
            raise UserError(f"timm has no model {name}.{did_you_mean(architecture, timm.list_models())}")
        self.name = name
        try:
            self.model = self._create(pretrained=False)
        except RuntimeError as error:
            raise UserError(f"timm cannot build {name}: {error}") from error

        preprocessing = self.model.pretrained_cfg
        self.standardise = Standardise(preprocessing["mean"], preprocessing["std"])
        self.takes_any_size = getattr(self.model, "dynamic_img_size", False)
        self.fixed_size = None
        self.patch = 1
        if self.takes_any_size:
            self.patch = self.model.patch_embed.patch_size[0]
        elif preprocessing.get("fixed_input_size"):
            self.fixed_size = preprocessing["input_size"][1:]
        self._inspect_by_trial_pass()

    def _create(self, pretrained: bool) -> Any:  # timm's models have no common interface
        try:
            return timm.create_model(self.name, pretrained=pretrained, num_classes=0, dynamic_img_size=True)
        except TypeError:  # only transformers know that option
            return timm.create_model(self.name, pretrained=pretrained, num_classes=0)

    def _inspect_by_trial_pass(self) -> None:
        """Learn `channels` and `stride`, and freeze the weights that the feature map does not depend on.

        Only the classifier used those, and distributed training fails on a weight that gets no gradient.
        """
        side = self.fixed_size[0] if self.fixed_size else 4 * (self.patch if self.takes_any_size else 32)
        self.eval()
        with torch.enable_grad():
            feature_map = self(torch.zeros(1, 3, side, side))
            feature_map.sum().backward()
        for parameter in self.parameters():
            parameter.requires_grad_(parameter.grad is not None)
        self.zero_grad()
        self.train()
        self.channels = feature_map.shape[1]
        self.stride = round(side / feature_map.shape[2])

    def forward(self, images: Tensor) -> Tensor:
        images = self._preprocess(images)
        return self._as_map(self.model.forward_features(images), images)

    def feature_maps(self, images: Tensor, count: int = 1) -> list[Tensor]:
        """A transformer's come from blocks a quarter of its depth apart, and others' from the last two stages."""
        if count == 1 or not hasattr(self.model, "forward_intermediates"):
            return super().feature_maps(images)
        images = self._preprocess(images)
        strides = [layer["reduction"] for layer in self.model.feature_info]
        if len(set(strides)) > 1:
            last, (earlier, _) = self.model.forward_intermediates(images, indices=2)
            return [earlier, self._as_map(last, images)]
        blocks = range(len(strides) - 1, -1, -max(1, len(strides) // 4))[:count]
        return self.model.forward_intermediates(images, indices=sorted(blocks), norm=True, intermediates_only=True)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        super().compile(*args, **kwargs)
        if hasattr(self.model, "forward_intermediates"):  # `feature_maps` does not go through `forward`
            self.model.forward_intermediates = torch.compile(self.model.forward_intermediates, *args, **kwargs)

    def _as_map(self, features: Tensor, images: Tensor) -> Tensor:
        """The model's output for these images, as (B, C, rows, columns)."""
        if features.ndim == 3:
            return self._tokens_as_map(features, images.shape[2], images.shape[3])
        if getattr(self.model, "output_fmt", None) == "NHWC":
            return features.movedim(-1, 1)
        return features

    def _preprocess(self, images: Tensor) -> Tensor:
        """Bring images to a size that the model takes. They are resized, not padded, so the map covers them exactly."""
        size = self.fixed_size or tuple(self._in_whole_patches(side) for side in images.shape[2:])
        if tuple(size) != images.shape[2:]:
            images = F.interpolate(images, size, mode="bilinear")
        return self.standardise(images)

    def _in_whole_patches(self, side: int) -> int:
        """`round(side / patch) * patch` in integers, which ONNX can trace. As with `round`, a half goes to even."""
        is_odd = side // self.patch % 2
        count = (2 * side + self.patch - 1 + is_odd) // (2 * self.patch)
        return cast(int, torch.sym_max(1, count)) * self.patch

    def _tokens_as_map(self, tokens: Tensor, height: int, width: int) -> Tensor:
        """A transformer's (B, tokens, C) for an input of this size, as (B, C, rows, columns)."""
        if self.takes_any_size:
            rows = height // self.patch
            columns = width // self.patch
        else:
            rows = columns = math.isqrt(tokens.shape[1])
        patch_tokens = tokens[:, -rows * columns :]  # any class tokens are in front
        return patch_tokens.mT.unflatten(2, (rows, columns))

    def probes(self, images: Tensor) -> list[Probe]:
        """For a vision transformer: the class token and the mean patch, at evenly spaced blocks up to the last."""
        model: Any = self.model
        if not isinstance(self.model, VisionTransformer) or not model.has_class_token:
            return super().probes(images)
        block_count = len(model.blocks)
        spacing = max(1, block_count // PROBED_BLOCKS)
        blocks = sorted(range(block_count - 1, -1, -spacing))
        outputs = model.forward_intermediates(
            self._preprocess(images),
            indices=blocks,
            return_prefix_tokens=True,
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        probes = []
        for block, (patch_tokens, prefix_tokens) in zip(blocks, outputs, strict=True):
            depth = (block + 1) / block_count
            probes.append(Probe(prefix_tokens[:, 0], depth, is_pooled=False))
            probes.append(Probe(patch_tokens.mean(1), depth, is_pooled=True))
        return probes

    def fused(self, dtype: torch.dtype) -> Self:
        fused = super().fused(dtype)
        use_onednn_linear(fused)
        return fused

    def prepare_for_sgd(self) -> None:
        if self.starts_pretrained:
            rescale_convolutions(self)

    def load_weights(self, weights: str, cache: Cache) -> None:
        if weights != "pretrained" and not Path(weights).is_file():
            raise UserError(f"backbone.weights={weights} is not a file. Name a weights file, pretrained or none.")
        try:
            self._load_file(self._pretrained_file(cache) if weights == "pretrained" else Path(weights))
        except Exception as error:  # the hub, the unpickler and timm each have their own
            reason = str(error).strip().partition("\n")[0]
            raise UserError(
                f"Cannot load backbone.weights={weights} into {self.name}: {reason} "
                "Name a file with this model's weights, or start from random ones with backbone.weights=none."
            ) from error

    def _pretrained_file(self, cache: Cache) -> Path:
        """A copy in our own cache, so that a node without a network never waits for the hub."""

        def download(folder: Path) -> None:
            try:
                state_dict = self._create(pretrained=True).state_dict()
            except OSError as error:  # the cache would take it for a failure of its own disk
                raise ValueError(error) from error
            torch.save(state_dict, folder / "weights.pt")

        return cache.folder("weights", self.name, download) / "weights.pt"

    def _load_file(self, path: Path) -> None:
        """A classifier may be left over. Nothing may be missing, which timm's own loading would let pass."""
        result = self.model.load_state_dict(load_state_dict(str(path)), strict=False)
        if result.missing_keys:
            raise ValueError(f"it lacks {some_of(result.missing_keys, 2)}.")
