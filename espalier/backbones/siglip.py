"""Getting SigLIP 2's image encoder and its embeddings of texts. `transformers` is needed until they are cached."""

import hashlib
import importlib.util
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from espalier.backbones.dense import use_onednn_linear
from espalier.backbones.siglip_images import SiglipWeights
from espalier.errors import UserError
from espalier.io.cache import Cache, file_stamp
from espalier.io.console import progress

USUAL_MODEL = "google/siglip2-base-patch16-224"
TEXTS_AT_ONCE = 32
INSTALL_HINT = "pip install 'espalier-vision[names]'"

# From the names of `transformers` to those of timm. Queries, keys and values are laid out apart.
_RENAMINGS = {
    r"^embeddings\.patch_embedding": "patch_embed.proj",
    r"^embeddings\.position_embedding\.weight": "pos_embed",
    r"^encoder\.layers": "blocks",
    r"layer_norm": "norm",
    r"self_attn\.out_proj": "attn.proj",
    r"^post_layernorm": "norm",
    r"^head\.probe": "attn_pool.latent",
    r"^head\.attention\.out_proj": "attn_pool.proj",
    r"^head\.layernorm": "attn_pool.norm",
    r"^head\.mlp": "attn_pool.mlp",
}


def has_transformers() -> bool:
    return importlib.util.find_spec("transformers") is not None


@dataclass(frozen=True)
class Siglip:
    """One model of the SigLIP family.

    Args:
        source: Its name on the Hugging Face hub, or a folder with its files.
        cache: Keeps the image encoder and each text's embedding.
        device: Where texts are encoded.
    """

    source: str
    cache: Cache
    device: torch.device | str = "cpu"

    def fetch(self) -> None:
        """Download both encoders. The text encoder stays in the hub's own cache."""
        self.image_weights()
        self._encode(["a photo"])

    def image_weights(self) -> SiglipWeights:
        def convert(folder: Path) -> None:
            model = self._load("SiglipVisionModel")
            weights = SiglipWeights(_for_timm(model.state_dict()), model.config.num_attention_heads)
            torch.save(weights._asdict(), folder / "weights.pt")

        def read(folder: Path) -> SiglipWeights:
            return SiglipWeights(**torch.load(folder / "weights.pt", mmap=True))

        return self.cache.read("weights", self._key, convert, read)

    def embed(self, texts: Sequence[str]) -> Tensor:
        """A unit vector for each text, (texts, channels), in float16."""
        # SigLIP has learnt from lower case.
        distinct, rows = np.unique([text.lower() for text in texts], return_inverse=True)

        def encode(missing: list[int]) -> Iterator[np.ndarray]:
            with progress(None, "Embedding names", total=len(missing), unit="name") as bar:
                for positions in batched(missing, TEXTS_AT_ONCE, strict=False):
                    vectors = self._encode(distinct[list(positions)].tolist())
                    bar.update(len(positions))
                    yield from vectors

        contents = [hashlib.sha256(text.encode()).hexdigest()[:32] for text in distinct]
        return torch.from_numpy(np.stack(self.cache.arrays("texts", self._key, contents, encode))[rows])

    @cached_property
    def _key(self) -> object:
        return [self.source, [file_stamp(file) for file in sorted(Path(self.source).glob("*.safetensors"))]]

    @cached_property
    def _text_encoder(self) -> tuple[Any, Any]:
        model = self._load("SiglipTextModel").to(self.device)
        use_onednn_linear(model)
        return self._load("AutoTokenizer"), model

    @torch.inference_mode()
    def _encode(self, texts: list[str]) -> np.ndarray:
        tokenizer, model = self._text_encoder
        # The model reads its answer at the last position, and attends to the padding. So it needs all of it.
        length = model.config.max_position_embeddings
        tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
        return F.normalize(model(tokens.input_ids.to(self.device)).pooler_output).half().cpu().numpy()

    def _load(self, class_name: str) -> Any:
        if not has_transformers():
            raise UserError(f"Classes and tags that are known only by name need an extra: {INSTALL_HINT}")
        import transformers  # it takes seconds

        transformers.logging.set_verbosity_error()  # each encoder would list the other's weights as unexpected
        transformers.logging.disable_progress_bar()
        try:
            return getattr(transformers, class_name).from_pretrained(self.source)
        except (OSError, ValueError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise UserError(f"Cannot load the text-image model {self.source}: {reason}") from error


def _for_timm(state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
    tensors = {}
    for name, tensor in state_dict.items():
        for pattern, replacement in _RENAMINGS.items():
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor.half()
    tensors["pos_embed"] = tensors["pos_embed"][None]

    blocks = [name.partition(".self_attn")[0] for name in tensors if name.endswith("q_proj.weight")]
    for kind in ("weight", "bias"):
        for block in blocks:
            parts = [tensors.pop(f"{block}.self_attn.{letter}_proj.{kind}") for letter in "qkv"]
            tensors[f"{block}.attn.qkv.{kind}"] = torch.cat(parts)
        query, *key_and_value = tensors.pop(f"head.attention.in_proj_{kind}").chunk(3)
        tensors[f"attn_pool.q.{kind}"] = query
        tensors[f"attn_pool.kv.{kind}"] = torch.cat(key_and_value)
    return tensors
