"""The typed results read and write the keys that checkpoints already hold."""

from dataclasses import replace

import pytest
import torch

from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.errors import UserError
from rcnn_context.detector.heads import LinearHeads
from rcnn_context.fitted import FittedRescorers
from rcnn_context.settings import RcnnSettings
from rcnn_context.spec import ClassesSpec, RescoreSpec
from tests.running import FIXTURES

RCNN_RUNS = ["format1/rcnn_context", "format2/rcnn_context", "format2/rcnn_context_fast"]
ALL_RUNS = [*RCNN_RUNS, "format2/rescore"]


def comparable(state):
    if isinstance(state, dict):
        return {key: comparable(value) for key, value in state.items()}
    if isinstance(state, torch.Tensor):
        return state.dtype, state.tolist()
    return state


@pytest.mark.parametrize("run", ALL_RUNS)
def test_the_spec_and_the_rescorers_are_written_as_they_were_read(run):
    checkpoint = read_checkpoint(FIXTURES / run)
    spec_type = RescoreSpec if run.endswith("rescore") else ClassesSpec
    assert spec_type.from_state_dict(checkpoint.spec).state_dict() == checkpoint.spec

    stored = checkpoint.result("rescorers")
    written = FittedRescorers.from_state_dict(stored).state_dict()
    pair_keys = written["models"]["structured"].pop("pair_keys")  # these formats held every pair of the 10 classes
    assert pair_keys.tolist() == list(range(100))
    assert comparable(written) == comparable(stored)


@pytest.mark.parametrize("run", RCNN_RUNS)
def test_the_heads_are_written_as_they_were_read(run):
    stored = read_checkpoint(FIXTURES / run).result("heads")
    assert comparable(LinearHeads.from_state_dict(stored).state_dict()) == comparable(stored)


def test_a_stored_setting_that_is_out_of_range_is_named():
    checkpoint = read_checkpoint(FIXTURES / "format2/rcnn_context")
    model = checkpoint.config["model"] | {"candidates": {"nms_iou": 7, "most": 300, "softmax_weight": 0}}
    with pytest.raises(UserError, match=r"model\.candidates\.nms_iou=7"):
        RcnnSettings.from_checkpoint(replace(checkpoint, config={"model": model}))
