"""What a run does on a cluster, as far as one process on a CPU can show it. `test_slurm.py` has the real thing."""

import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from espalier.backbones.pooling import average_pool
from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.distributed import cluster
from espalier.io.cache import Cache
from espalier.io.console import is_first_rank
from espalier.loading.batch_size import grown_batch_size
from espalier.settings.composition import compose
from espalier.settings.run import run_settings
from espalier.training import lifecycle
from espalier.training.datamodule import DataModule
from espalier.training.launchers import launched_devices, lightning_environment
from espalier.training.trainer import sync_batch_norm
from espalier.training.wiring import build_method
from tests.mishaps import FailInValidation, Pause, planted
from tests.running import CHECKOUT, command, metrics, refusal, run, tiny
from tests.slurm import wait_for

SRUN = {"SLURM_JOB_ID": 7, "SLURM_STEP_NUM_TASKS": 8, "SLURM_STEP_NUM_NODES": 2, "SLURM_TASK_PID": 1}
SRUN |= {"SLURM_NTASKS": 8, "SLURM_NTASKS_PER_NODE": 4, "SLURM_PROCID": 6, "SLURM_LOCALID": 2, "SLURM_NODEID": 1}


@pytest.fixture
def variables(monkeypatch):
    def set_all(values):
        for name, value in values.items():
            monkeypatch.setenv(name, str(value))

    return set_all


@pytest.mark.parametrize(
    ("told", "affinity", "cores"),
    [
        (SRUN | {"SLURM_CPUS_PER_TASK": 8}, 8, 8),
        (SRUN | {"SLURM_CPUS_PER_TASK": 8}, 128, 8),
        (SRUN | {"SLURM_CPUS_ON_NODE": 32}, 8, 8),
        ({"SLURM_JOB_ID": 7, "SLURM_TASK_PID": 1, "SLURM_CPUS_PER_TASK": 32}, 32, 8),
        ({}, 2, 1),
    ],
)
def test_a_ranks_cores_are_divided_once(variables, monkeypatch, told, affinity, cores):
    variables(told)
    monkeypatch.setattr(os, "process_cpu_count", lambda: affinity)
    assert cluster.cores_of_a_rank(devices=4) == cores


@pytest.mark.parametrize(("rank", "task", "is_first"), [(0, 1, True), (4, 0, False)])
def test_torchruns_rank_wins_over_slurms(variables, rank, task, is_first):
    variables({"TORCHELASTIC_RUN_ID": "a", "RANK": rank, "LOCAL_RANK": 0, "SLURM_PROCID": task})
    assert is_first_rank() == is_first


@pytest.mark.parametrize(("visible", "devices", "nodes", "local_rank"), [(4, 4, 2, 2), (1, 1, 8, 0)])
def test_a_task_may_see_all_gpus_or_only_its_own(variables, monkeypatch, visible, devices, nodes, local_rank):
    variables(SRUN)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    environment = lightning_environment("cuda")
    assert launched_devices(environment, 1, 1) == {"devices": devices, "num_nodes": nodes}
    environment.validate_settings(devices, nodes)
    assert environment.local_rank() == local_rank
    assert environment.node_rank() * devices + local_rank == 6


@pytest.mark.parametrize(
    ("experiment", "images", "ranks", "batch", "rate", "steps"),
    [
        ("yolo9000", 1_600_000, 1, 64, 0.001, 500_200),
        ("yolo9000", 1_600_000, 8, 128, 0.002, 250_100),
        ("yolo9000", 1_600_000, 64, 512, 0.008, 62_525),
        ("yolo9000_fast", 1_600_000, 8, 16, 0.006 * 2**0.5, 50_000),
        ("darknet19", 1_276_000, 64, 1024, 0.8, 99_760),
        ("rcnn_context", 4000, 8, 16, 0.002, 25_000),
        ("annotation", 4050, 8, 32, 0.01, 11_430),
        ("annotation", 4050, 64, 64, 0.02, 5760),
    ],
)
def test_the_defaults_on_many_gpus(experiment, images, ranks, batch, rate, steps):
    config = compose([f"experiment={experiment}", "data.root=."])
    base = config["data"]["base_batch_size"]
    assert grown_batch_size(base, ranks, images) == batch
    assert build_method(config).settings.optimizer.peak_rate(batch, batch / base) == pytest.approx(rate)
    assert run_settings(config).trainer.steps(math.ceil(images / batch), batch / base) == steps


@given(st.integers(1, 128), st.integers(1, 300), st.integers(1, 10**7))
def test_every_rank_gets_an_equal_share_of_the_batch(base, ranks, images):
    batch = grown_batch_size(base, ranks, images)
    assert batch % ranks == 0
    assert base <= batch < 8 * base + ranks


def test_a_resumed_run_keeps_its_grown_batch(tiny_data, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("espalier.training.datamodule.grown_batch_size", lambda base, ranks, images: 2 * base)
        patch.setattr(lifecycle, "_report", lambda *_: None)
        run("train", *tiny(tiny_data, "run"), "trainer.max_steps=2")
    capsys.readouterr()
    run("train", *tiny(tiny_data, "run"), "trainer.max_steps=2")
    assert "of 16 images each" in capsys.readouterr().out


@pytest.mark.parametrize(("asked", "batch", "is_synced"), [("true", 64, True), ("null", 56, True), ("null", 64, False)])
def test_shared_batch_norm_keeps_timms_activations(asked, batch, is_synced):
    network, images = timm.create_model("test_efficientnet").eval(), torch.rand(2, 3, 64, 64)
    expected = network(images)
    gpus = SimpleNamespace(world_size=8, accumulate_grad_batches=1)
    gpus.strategy = SimpleNamespace(root_device=torch.device("cuda"))
    sync_batch_norm(network, run_settings(compose([f"+trainer.sync_batchnorm={asked}"])).trainer, gpus, batch)
    assert any(isinstance(module, torch.nn.SyncBatchNorm) for module in network.modules()) == is_synced
    assert_close(network.eval()(images), expected)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 7))
def test_the_deterministic_pooling_is_pytorchs(height, width, grid):
    maps = torch.randn(2, 3, height, width)
    assert_close(average_pool(maps, grid), F.adaptive_avg_pool2d(maps, grid))


def test_a_run_as_on_a_gpu_starts_its_momentum_from_zero(tiny_data, monkeypatch, capsys):
    """With workers, colours changed in the batch, and a gradient scaler that skips the first steps."""
    empty_like = torch.empty_like

    def dirty(tensor, **options):
        fresh = empty_like(tensor, **options)
        return fresh.fill_(math.nan) if fresh.is_floating_point() else fresh

    monkeypatch.setattr(torch, "empty_like", dirty)
    monkeypatch.setattr(DataModule, "feeds_a_gpu", True)
    run("train", *tiny(tiny_data, "run"), "trainer.precision=16", "data.workers=auto", "trainer.max_steps=20")
    assert "16-mixed)" in capsys.readouterr().out
    content = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    assert content["MixedPrecision"]["scale"] < 2**16
    momenta = [state["momentum_buffer"] for state in content["optimizer_states"][0]["state"].values()]
    assert all(momentum.isfinite().all() for momentum in momenta)
    assert any(momentum.any() for momentum in momenta)


@pytest.fixture
def start(tiny_data):
    """Starts a run with loader workers in a process of its own."""
    started = []

    def start_run(*words):
        environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
        words = command("train", *tiny(tiny_data, "run"), "data.workers=2", *words)
        started.append(psutil.Popen(words, env=environment, stderr=subprocess.PIPE, text=True, process_group=0))
        return started[-1]

    yield start_run
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def test_an_error_in_validation_ends_the_process(start):
    process = start(*planted(FailInValidation, step=10))
    assert "A planted failure" in process.communicate(timeout=300)[1]  # the workers too have closed the pipe
    assert process.returncode == 1


def test_workers_do_not_outlive_a_killed_rank(start):
    process = start(*planted(Pause, step=2))
    wait_for(Path("paused").exists, "the pause")
    assert len(process.children()) == 2
    process.kill()
    process.communicate(timeout=300)  # returns once the workers too have closed the pipe
    assert process.returncode == -signal.SIGKILL


def test_settings_may_come_before_the_config_dir_on_several_devices(start):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/mine.yaml").write_text("# @package _global_\ndefaults: [yolo9000]")
    process = start("experiment=mine", "trainer.devices=2", "trainer.max_steps=2", "--config-dir", "mine")
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0, errors
    assert "test/map50" in metrics("run")


def test_a_warning_during_the_start_requeues_after_one_step(tiny_data, monkeypatch):
    read_data, requeued = lifecycle.read_data, []
    monkeypatch.setattr(cluster, "requeue", lambda: requeued.append(True))

    def warned(*arguments):
        data = read_data(*arguments)
        os.kill(os.getpid(), signal.SIGUSR2)
        return data

    monkeypatch.setattr(lifecycle, "read_data", warned)
    with pytest.raises(SystemExit) as stop:
        run("train", *tiny(tiny_data, "run"))
    assert (stop.value.code, requeued) == (128 + signal.SIGUSR2, [True])
    assert read_checkpoint("run/checkpoints/last.ckpt").step == 1


@pytest.mark.parametrize("experiment", ["yolo9000_fast", "rcnn_context_fast", "annotation_fast"])
def test_a_run_knows_the_disk_that_its_cache_needs(tiny_data, monkeypatch, capsys, experiment):
    words, asked = [*tiny(tiny_data, "null", experiment), "cache.dir=cache", "trainer.max_steps=1"], []
    with monkeypatch.context() as patch:
        patch.setattr(Cache, "free_bytes", lambda cache: 1000)
        if experiment == "yolo9000_fast":
            run("train", *words)
            assert "they are computed as needed" in capsys.readouterr().out
        else:
            assert "Set cache.dir" in refusal(capsys, "train", *words)
    assert not list(Path("cache").glob("*/??/*.npy"))

    monkeypatch.setattr(Cache, "require_room", lambda cache, needed, what: asked.append(needed))
    run("train", *words)
    run("train", *words)
    taken = sum(4096 * math.ceil(file.stat().st_size / 4096) for file in Path("cache").glob("*/??/*.npy"))
    assert 0.9 * taken <= asked[0] <= 1.5 * taken
    assert len(asked) == 1  # the second run needs no room


def test_a_run_states_its_plan_before_its_first_step(tiny_data, capsys):
    run("train", *tiny(tiny_data, "run"))
    plan = capsys.readouterr().out.partition("Step ")[0]
    assert all(part in plan for part in ("steps 0 to 12", "10 with boxes and 13 without boxes", "cache"))


def test_wordnet_is_read_from_a_folder_that_colleagues_can_write_to(shared):
    subprocess.run(["cp", "-r", shared / "data/nltk_data", "."], check=True)
    subprocess.run(["chmod", "-R", "ug+w", "nltk_data"], check=True)
    script = """import json, nltk, pathlib
from espalier.io.cache import Cache
from yolo9000.hierarchy import wordnet
nltk.download, nltk.data.path[:] = None, []
wordnet.find_wordnet(Cache("cache"), pathlib.Path.cwd())
print(json.dumps([wordnet.meanings_of(["beagle"], {}), nltk.data.path[0]]))"""
    said = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(CHECKOUT)})
    meanings, private_copy = json.loads(said)
    assert meanings == {"beagle": "n02088364"}
    assert not Path(private_copy).exists()
