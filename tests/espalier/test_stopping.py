import errno
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from annotation.taggers.features import FeatureExtractor
from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.io.files import replacing
from rcnn_context.detector.mining import Miner
from rcnn_context.modules.rcnn import RcnnContext
from tests.running import last_weights, metrics, refusal, run, run_process, tiny
from yolo9000.modules.detector import Yolo9000


def count_calls(monkeypatch, owner, name, signal_at=None, number=signal.SIGTERM):
    calls, original = [], getattr(owner, name)

    def counted(*args, **kwargs):
        calls.append(1)
        if len(calls) == signal_at:
            os.kill(os.getpid(), number)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, counted)
    return calls


@pytest.mark.parametrize(
    ("experiment", "owner", "name", "at", "number", "words"),
    [
        ("yolo9000", Yolo9000, "total_loss", 9, signal.SIGINT, ["trainer.accumulate_grad_batches=2", "data.workers=2"]),
        ("yolo9000_fast", Yolo9000, "total_loss", 5, signal.SIGUSR1, ["data.workers=1"]),
        ("rcnn_context", Miner, "_mine", 6, signal.SIGTERM, []),
        ("rcnn_context", RcnnContext, "_detections", 5, signal.SIGTERM, []),
        ("annotation_fast", FeatureExtractor, "__call__", 1, signal.SIGTERM, []),
    ],
)
def test_a_stop_loses_no_work_and_changes_no_result(
    tiny_data, monkeypatch, capsys, experiment, owner, name, at, number, words
):
    with monkeypatch.context() as patch:
        unbroken = count_calls(patch, owner, name)
        run("train", *tiny(tiny_data, "whole", experiment), *words)
    calls = count_calls(monkeypatch, owner, name, at, number)
    with pytest.raises(SystemExit) as stop:
        run("train", *tiny(tiny_data, "broken", experiment), *words)
    assert stop.value.code == 128 + number
    assert "seed was 0 and is now 1" in refusal(
        capsys, "train", *tiny(tiny_data, "broken", experiment), *words, "seed=1"
    )
    run("train", *tiny(tiny_data, "broken", experiment), *words)
    assert "Resuming" in capsys.readouterr().out
    assert len(calls) == len(unbroken)
    assert_close(last_weights("broken"), last_weights("whole"), rtol=0, atol=0)
    assert metrics("broken") == metrics("whole")
    assert sorted(os.listdir("broken/checkpoints")) == ["best.ckpt", "last.ckpt"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_leaves_the_last_good_checkpoint_and_the_run_resumes(tiny_data, monkeypatch, capsys):
    saves, save = [], torch.save

    def filling_up(content, file):
        saves.append(1)
        with open("/dev/full", "wb", buffering=0) as full:
            save(content, file if len(saves) <= 2 else full)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", filling_up)
        assert os.strerror(errno.ENOSPC) in refusal(capsys, "train", *tiny(tiny_data, "run"))
    assert read_checkpoint("run/checkpoints/last.ckpt").step == 10
    run("train", *tiny(tiny_data, "run"))
    assert read_checkpoint("run/checkpoints/last.ckpt").step == 12


def test_a_half_written_cache_entry_is_made_again():
    cache, image = Cache("cache"), Path("image")
    image.write_text("pixels")
    cache.array("things", 1, image, lambda: np.arange(1000))
    (entry,) = Path("cache").rglob("*.npy")
    entry.write_bytes(entry.read_bytes()[:500])
    assert cache.array("things", 1, image, lambda: np.ones(3)).tolist() == [1, 1, 1]

    def fail(folder):
        with replacing(folder / "half") as file:
            file.write(b"half")
        raise UserError("killed")

    with pytest.raises(UserError):
        cache.folder("whole", 1, fail)
    assert not list(cache.folder("whole", 1, lambda folder: None).iterdir())


def test_jobs_that_share_a_cache_make_an_entry_once():
    made = []

    def job(number):
        return Cache("cache").folder("slow", 1, lambda folder: made.append((folder / "a").write_bytes(bytes(10**7))))

    with ThreadPoolExecutor(4) as pool:
        assert {(folder / "a").stat().st_size for folder in pool.map(job, range(4))} == {10**7}
    assert len(made) == 1


def test_a_sweep_returns_each_jobs_validation_score(tiny_data, capsys):
    run("train", "--multirun", *tiny(tiny_data, "sweep", "annotation_fast"), "model.kernel.ridge=0.01,10")
    capsys.readouterr()
    run("train", "--multirun", *tiny(tiny_data, "sweep", "annotation_fast"), "model.kernel.ridge=0.01,10")
    said = capsys.readouterr().out
    assert "Starting" not in said
    assert all(f"Job {job} returns val/score = {metrics(f'sweep/{job}')['val/f1']:.4f}" in said for job in (0, 1))


def test_a_sweep_runs_through_submitit(tiny_data):
    run_process("train", "--multirun", "hydra/launcher=submitit_local", *tiny(tiny_data, "sweep"), "seed=3")
    (log,) = Path("runs/.submitit").rglob("*.out")
    assert "Job 0 returns val/score" in log.read_text()
    assert "test/map50" in metrics("sweep/0")
