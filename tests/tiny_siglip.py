"""A SigLIP model with random weights, saved as the hub would have it."""

import string

import pytest
import torch


def write_tiny_siglip(folder):
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models

    vocabulary = {token: index for index, token in enumerate(["<pad>", *string.ascii_lowercase])}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[]))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(folder)

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    text = {"vocab_size": len(vocabulary), "max_position_embeddings": 40, "bos_token_id": 0, "eos_token_id": 0}
    vision = {"image_size": 96, "patch_size": 32}
    torch.manual_seed(0)
    model = transformers.SiglipModel(transformers.SiglipConfig(text_config=sizes | text, vision_config=sizes | vision))
    for layer in (model.text_model.head, model.vision_model.head.mlp.fc2):
        layer.bias.data += 5  # every image then resembles every text, and each class gets a fair probability
    model.half().float().save_pretrained(folder)
