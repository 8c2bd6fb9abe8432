"""What a detector needs of SigLIP 2 to find its name-only classes. A checkpoint stores it among its results."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from espalier.backbones.siglip import Siglip
from espalier.backbones.siglip_images import SiglipImages, SiglipWeights
from espalier.io.cache import Cache
from yolo9000.specs import NameSpec

RESULT = "names"
IMAGE_SIZE = 352  # larger than SigLIP's own, so that a small box still covers a few cells


class NameEncoders(NamedTuple):
    image_weights: SiglipWeights
    text_vectors: Tensor  # (nodes, channels) for the nodes of a `NameSpec`

    @classmethod
    def of(cls, names: NameSpec, stored: dict[str, Any] | None, cache: Cache, device: torch.device) -> NameEncoders:
        """The text encoder runs only for the nodes that neither the checkpoint's result `stored` nor the cache has."""
        siglip = Siglip(names.text_model, cache, device)
        image_weights = SiglipWeights(**stored["image_weights"]) if stored else siglip.image_weights()
        vectors = list(stored["text_vectors"]) if stored else []
        if prompts := names.prompts[len(vectors) :]:
            embedded = siglip.embed([text for texts in prompts for text in texts]).float()
            vectors += [F.normalize(part.sum(0), dim=0).half() for part in embedded.split(list(map(len, prompts)))]
        return cls(image_weights, torch.stack(vectors))

    def image_encoder(self, device: torch.device, dtype: torch.dtype) -> SiglipImages:
        return SiglipImages(self.image_weights, IMAGE_SIZE).to(device).fused(dtype)

    def to_store(self) -> dict[str, Any]:
        return {"image_weights": self.image_weights._asdict(), "text_vectors": self.text_vectors}
