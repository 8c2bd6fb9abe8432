"""Real ranks, joined by gloo on loopback."""

import json
import signal
import subprocess
import sys

import pytest
from torch.testing import assert_close

from benchmarks.faults import Fault, survive
from tests.running import CHECKOUT, free_port, last_weights, metrics, run, tiny

METHODS = ["yolo9000", "rcnn_context", "annotation"]
CPU = ["trainer.accelerator=cpu", "trainer.precision=32"]
# One step of plain SGD, so that equal weights mean equal gradients. Dropout is drawn by each rank, so it is off.
ONE_STEP = [
    "trainer.max_steps=1",
    "trainer.freeze_batch_norm=true",
    "model.optimizer.name=sgd",
    "model.optimizer.lr=0.01",
]
NO_DROPOUT = {
    "yolo9000": [],
    "rcnn_context": ["backbone=test_resnet", "model.regions.dropout=0", "model.shift_weight=1"],
    "annotation": ["backbone.dropout=0"],
}


def torchrun(commands, folder, nodes, ranks):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}", f"--nproc-per-node={ranks}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    script = [str(CHECKOUT / "tests/several_commands.py"), json.dumps(commands)]
    processes = [subprocess.Popen([*launcher, f"--node-rank={node}", *script], cwd=folder) for node in range(nodes)]
    assert [process.wait(900) for process in processes] == [0] * nodes


@pytest.fixture(scope="module")
def runs(tiny_data, trained, tmp_path_factory):
    """For each method, one step on one rank and on two nodes; then one checkpoint scored on 1, 2 and 3 ranks."""
    folder = tmp_path_factory.mktemp("ranks")

    def step(method, name):
        return ["train", *tiny(tiny_data, folder / f"{method}-step{name}", method), *ONE_STEP, *NO_DROPOUT[method]]

    def score(method, ranks):
        source = trained if method == "yolo9000" else folder / f"{method}-step1"
        return ["eval", f"ckpt={source}/checkpoints/best.ckpt", f"run.dir={folder}/{method}-eval{ranks}", *CPU]

    for method in METHODS:
        run(*step(method, 1))
        run(*step(method, "none"), "model.optimizer.lr=1e-30")
        run(*score(method, 1))
    frozen = ["train", *tiny(tiny_data, "null", "yolo9000_fast"), "data.batch_size=2", "logger=wandb"]
    rankless = ["train", *tiny(tiny_data, folder / "few", "annotation_fast"), "data.limit=9"]
    both = [command for method in METHODS for command in (step(method, 2), score(method, 2))]
    torchrun([*both, rankless, frozen], folder, nodes=2, ranks=1)
    torchrun([score(method, 3) for method in METHODS], folder, nodes=1, ranks=3)
    return folder


@pytest.mark.parametrize("method", METHODS)
def test_eval_gives_the_same_figures_on_1_2_and_3_ranks(runs, method):
    alone = metrics(runs / f"{method}-eval1")
    assert max(alone.values()) > 0
    assert metrics(runs / f"{method}-eval2") == metrics(runs / f"{method}-eval3") == pytest.approx(alone, abs=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_step_on_two_nodes_has_the_gradients_of_one_process(runs, method):
    start, alone, shared = (last_weights(runs / f"{method}-step{name}") for name in ("none", 1, 2))
    largest_move = max((alone[name] - start[name]).abs().max().item() for name in start)
    assert largest_move > 1e-4
    assert_close(shared, alone, rtol=1e-5, atol=1e-3 * largest_move)


def test_ranks_share_one_folder_and_one_wandb_run_and_outlast_batches_without_boxes(runs):
    (folder,) = (runs / "runs").iterdir()
    assert len(list(folder.glob("wandb/offline-run-*"))) == 1
    assert "test/map50" in metrics(folder)
    assert "test/f1" in metrics(runs / "few")


def test_a_killed_run_resumes_to_the_result_of_an_unbroken_one(tmp_path):
    """test_slurm.py covers the signals that a run can answer."""
    fault = Fault("yolo9000", 2, signal.SIGKILL, "first", "training", 0.6)
    assert [problem for _, problem in survive(tmp_path, [fault])] == [""]
