from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from torch.testing import assert_close

from espalier.records import Box, Record, Records
from tests import twins
from yolo9000.models.anchors import anchors_for, cluster_shapes


@given(twins.seeds)
def test_planted_shapes_are_found_at_every_scale(seed):
    """By Euclidean distance the two small shapes would be merged, and the large one split."""
    planted = torch.tensor([[2.0, 2.0], [4.0, 12.0], [300.0, 200.0]])
    noise = 1 + 0.05 * torch.randn(300, 2, generator=torch.Generator().manual_seed(seed))
    assert_close(cluster_shapes(planted.repeat(100, 1) * noise, 3, seed), planted, rtol=0.03, atol=0)


@pytest.mark.parametrize(("fit", "shape"), [("stretch", (100, 200)), ("letterbox", (100, 100))])
def test_anchors_are_in_pixels_of_the_input(fit, shape):
    boxes = (Box("a", 0, 0, 50, 50), Box("a", 0, 0, 200, 100, ignore=True), Box("a", 5, 5, 9, 5))
    records = Records.pack(Path(), [Record("a.jpg", boxes, size=(200, 100))])
    np.testing.assert_allclose(anchors_for(records, 2, 400, fit, seed=0), [shape, shape])
