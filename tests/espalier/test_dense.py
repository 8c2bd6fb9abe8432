import pytest
import torch
from torch.testing import assert_close

from espalier.backbones.dense import OneDnnLinear


@pytest.mark.parametrize("shape", [(2, 150, 24), (300, 24), (3, 24)])
@pytest.mark.parametrize("bias", [True, False])
def test_a_dense_layer_through_onednn_equals_the_plain_one(shape, bias):
    torch.manual_seed(0)
    plain, x = torch.nn.Linear(24, 40, bias), torch.randn(shape[::-1]).permute(*range(len(shape))[::-1])
    assert_close(OneDnnLinear.replacing(plain)(x), plain(x))
