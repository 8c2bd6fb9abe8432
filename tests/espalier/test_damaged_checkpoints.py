"""A checkpoint with any part changed is refused, or else opens as it was written."""

import shutil
import struct
import zipfile
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import espalier
from espalier.checkpoints.checkpoint import amend_checkpoint
from espalier.checkpoints.stage_files import read_progress
from espalier.errors import UserError
from espalier.io.tensor_files import read_tensors, write_tensors
from tests.running import FIXTURES, refusal, tiny

STORED = FIXTURES / "format2"
LOCAL_HEADER_SIZE = 30  # bytes, of which the last four give the lengths of the name and of the padding


def damage_largest_tensor(path):
    """As a failed copy into a preallocated file does: the length and the archive's directory stay right."""
    with zipfile.ZipFile(path) as archive:
        tensors = [entry for entry in archive.infolist() if "/data/" in entry.filename]
    largest = max(tensors, key=lambda entry: entry.file_size)
    content = bytearray(Path(path).read_bytes())
    header_end = largest.header_offset + LOCAL_HEADER_SIZE
    start = header_end + sum(struct.unpack("<HH", content[header_end - 4 : header_end]))
    content[start : start + 64] = bytes(64)
    Path(path).write_bytes(content)


@pytest.fixture
def damaged():
    shutil.copy(STORED / "annotation_fast/checkpoints/best.ckpt", "damaged.ckpt")
    damage_largest_tensor("damaged.ckpt")
    return Path("damaged.ckpt")


@pytest.mark.parametrize("command", ["predict", "eval", "export"])
def test_each_command_refuses_a_damaged_tensor(damaged, capsys, command):
    assert "damaged.ckpt is damaged" in refusal(capsys, command, f"ckpt={damaged}")


def test_python_and_init_from_refuse_a_damaged_tensor(damaged, tiny_data, capsys):
    with pytest.raises(UserError, match="is damaged"):
        espalier.load(damaged)
    words = tiny(tiny_data, "run", "annotation_fast")
    assert "damaged.ckpt is damaged" in refusal(capsys, "train", *words, f"init_from={damaged}")


def test_amending_does_not_give_damage_a_new_checksum(damaged):
    before = damaged.read_bytes()
    with pytest.raises(UserError, match="is damaged"):
        amend_checkpoint(damaged, {"global_step": 1}, None)
    assert damaged.read_bytes() == before


@settings(max_examples=300)
@given(place=st.floats(0, 1, exclude_max=True), patch=st.binary(min_size=1, max_size=4), mapped=st.booleans())
def test_no_changed_bytes_change_what_is_read(place, patch, mapped):
    path = Path("small.ckpt")
    written = {"weights": torch.arange(40.0), "step": 7}
    write_tensors(path, written)
    content = bytearray(path.read_bytes())
    start = int(place * len(content))
    content[start : start + len(patch)] = patch
    path.write_bytes(content)
    try:
        read = read_tensors(path, mapped)
    except UserError:
        return
    assert_close(read, written, rtol=0, atol=0)


def test_a_damaged_stage_file_is_refused():
    write_tensors(Path("unfinished.pt"), {"data": "", "features": torch.ones(100)})
    damage_largest_tensor("unfinished.pt")
    with pytest.raises(UserError, match="is damaged"):
        read_progress(Path("unfinished.pt"), "")
