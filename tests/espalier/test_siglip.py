"""Our copy of SigLIP's encoders, against `transformers`."""

import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from espalier.backbones import siglip
from espalier.backbones.pooling import box_means
from espalier.backbones.siglip_images import SiglipImages
from espalier.errors import UserError
from espalier.io.cache import Cache


@pytest.fixture(scope="module")
def reference(tiny_siglip):
    import transformers

    return transformers.SiglipModel.from_pretrained(tiny_siglip).requires_grad_(False)


def test_the_image_encoder_and_its_pooling_equal_the_reference(tiny_siglip, reference):
    encoder = SiglipImages(siglip.Siglip(str(tiny_siglip), Cache("cache")).image_weights(), 96)
    images = torch.rand(2, 3, 96, 96)
    tokens = reference.vision_model(2 * images - 1).last_hidden_state
    assert_close(encoder(images).flatten(2).mT, tokens, atol=1e-4, rtol=0)

    # Attention over one token has no weights to choose.
    expected = F.normalize(reference.vision_model.head(tokens.mean(1, keepdim=True)))
    assert_close(encoder.embed_means(tokens.mean(1)), expected, atol=1e-4, rtol=0)


def test_texts_equal_the_reference_and_then_need_no_model(tiny_siglip, reference, monkeypatch):
    model = siglip.Siglip(str(tiny_siglip), Cache("cache"))
    tokens = F.pad(torch.tensor([[3, 1, 2]]), (0, 37))
    expected = F.normalize(reference.text_model(tokens).pooler_output)
    assert_close(model.embed(["dog", "Cab"])[1:].float(), expected, atol=1e-3, rtol=0)

    monkeypatch.setattr(siglip, "has_transformers", lambda: False)
    without_extra = siglip.Siglip(str(tiny_siglip), Cache("cache"))
    assert_close(without_extra.embed(["cab"]).float(), expected, atol=1e-3, rtol=0)
    with pytest.raises(UserError, match=r"espalier-vision\[names\]"):
        without_extra.embed(["cat"])


def test_a_folder_without_weights_is_named(tiny_siglip, tmp_path):
    shutil.copytree(tiny_siglip, tmp_path / "broken", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(UserError, match=r"Cannot load .*broken"):
        siglip.Siglip(str(tmp_path / "broken"), Cache("cache")).image_weights()


spans = st.lists(st.integers(0, 12), min_size=2, max_size=2, unique=True).map(sorted)


@given(spans, spans)
def test_box_means_equal_those_of_an_enlarged_map(across, down):
    maps = torch.randn(1, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    enlarged = maps[0].repeat_interleave(4, 0).repeat_interleave(3, 1)
    box = torch.tensor([across[0], down[0], across[1], down[1]]) / 12
    assert_close(box_means(maps, box[None, None])[0, 0], enlarged[slice(*down), slice(*across)].mean((0, 1)))
