"""`scripts/train.sbatch` and the submitit launcher under a real SLURM, on two CPU ranks with a loader worker each."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from torch.testing import assert_close

from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.io.curves import read_curves
from tests.mishaps import FailInValidation, Pause, planted
from tests.running import CHECKOUT, command, last_weights, metrics, tiny
from tests.slurm import IS_INSTALLED, PATIENCE_SECONDS, Slurm, wait_for

pytestmark = pytest.mark.skipif(
    not IS_INSTALLED or os.process_cpu_count() < 2, reason="needs two cores, SLURM and munge"
)
LONG_LIMIT, SHORT_LIMIT = 30, 4  # minutes. Both launchers warn 5 minutes ahead
STEPS = 40  # with a validation and a save after every 10


@pytest.fixture(scope="module")
def slurm():
    # Not under pytest's folder: the path of a socket has at most 108 characters.
    with tempfile.TemporaryDirectory() as folder, Slurm(Path(folder)).running() as cluster:
        cluster.environment |= {"PYTHON": command("train")[0], "PYTHONPATH": str(CHECKOUT)}
        yield cluster


class Launcher:
    """Every job that it starts goes on in the same run folder."""

    def __init__(self, name, slurm, data):
        self.name, self.slurm = name, slurm
        self.words = [*tiny(data, "run"), f"trainer.max_steps={STEPS}", "trainer.validations=4", "data.workers=1"]
        self.folder = Path("run" if name == "sbatch" else "run/0").absolute()

    def command(self, words):
        if self.name == "sbatch":
            size = ["--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1", "--gpus-per-node=0"]
            return ["sbatch", *size, f"--time={LONG_LIMIT}", CHECKOUT / "scripts/train.sbatch", *words]
        options = ["tasks_per_node=2", "cpus_per_task=1", f"timeout_min={LONG_LIMIT}", "signal_delay_s=300"]
        launcher = ["hydra/launcher=submitit_slurm", *(f"hydra.launcher.{option}" for option in options)]
        return command("train", "--multirun", *launcher, *words)

    @contextmanager
    def job(self, *words):
        """Afterwards, none of the job's processes may be left."""
        earlier = set(self.slurm.jobs())
        Path("paused").unlink(missing_ok=True)
        with subprocess.Popen(self.command([*self.words, *words]), env=self.slurm.environment) as self.submitter:
            try:
                (job,) = wait_for(lambda: set(self.slurm.jobs()) - earlier, "the submission")
                yield job
            finally:
                self.submitter.kill()  # submitit learns of a cancelled job from the accounting, which is off here
        wait_for(lambda: not self.slurm.processes(job), "the end of the job's processes")

    def wait_for_the_pause(self, job):
        wait_for(lambda: Path("paused").exists() or self.slurm.state(job) == "FAILED", "the pause")
        assert len(self.slurm.processes(job)) >= 4, self.log()  # two ranks and their workers

    def saved_step(self):
        return read_checkpoint(self.folder / "checkpoints/last.ckpt").step

    def log(self):
        return "".join(file.read_text() for pattern in ("*.out", "*.err") for file in Path().rglob(pattern))


@pytest.fixture(params=["sbatch", "submitit"], scope="module")
def launcher_name(request):
    return request.param


@pytest.fixture(scope="module")
def unbroken(launcher_name, slurm, tiny_data, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("unbroken"))
        launcher = Launcher(launcher_name, slurm, tiny_data)
        with launcher.job() as job:
            assert slurm.final_state(job) == "COMPLETED", launcher.log()
            assert launcher.submitter.wait(PATIENCE_SECONDS) == 0
        return launcher.folder, launcher.log()


def test_a_job_runs_to_its_end_on_two_ranks(unbroken):
    folder, log = unbroken
    assert "(2 x cpu, 32-true)" in log
    assert "Traceback" not in log
    assert "test/map50" in metrics(folder)


def test_a_failed_rank_scancel_and_the_time_limit_change_no_result(launcher_name, slurm, tiny_data, unbroken):
    launcher = Launcher(launcher_name, slurm, tiny_data)

    with launcher.job(*planted(FailInValidation, step=20)) as job:
        assert slurm.final_state(job) == "FAILED"
    assert "A planted failure" in launcher.log()
    assert launcher.saved_step() == 10

    with launcher.job(*planted(Pause, step=24)) as job:
        launcher.wait_for_the_pause(job)
        slurm("scancel", job)
        assert slurm.final_state(job) == "CANCELLED"
    assert launcher.saved_step() == 24, launcher.log()
    assert "Requeued" not in launcher.log()

    with launcher.job(*planted(Pause, step=33)) as job:
        launcher.wait_for_the_pause(job)
        slurm("scontrol", "update", f"JobId={job}", f"TimeLimit={SHORT_LIMIT}")
        wait_for(lambda: "Restarts=1" in slurm("scontrol", "show", "job", job), "the requeue")
        slurm("scontrol", "update", f"JobId={job}", f"TimeLimit={LONG_LIMIT}")
        assert slurm.final_state(job) == "COMPLETED", launcher.log()
        assert launcher.submitter.wait(PATIENCE_SECONDS) == 0
    assert f"steps 33 to {STEPS}" in launcher.log()

    assert_close(last_weights(launcher.folder), last_weights(unbroken[0]), rtol=0, atol=0)
    assert metrics(launcher.folder) == metrics(unbroken[0])
    steps = [row["step"] for row in read_curves(launcher.folder / "metrics.csv") if "loss/total" in row]
    assert steps == list(range(1, STEPS + 1))


def test_a_command_typed_in_the_shell_of_several_tasks_is_one_rank(slurm):
    Path("ask.py").write_text("from espalier.distributed import cluster\nprint('ranks:', cluster.launched_shape())")
    ask, tasks = f"{slurm.environment['PYTHON']} ask.py", ["srun", "--ntasks-per-node=2", "--nodes=1"]
    assert slurm(*tasks, *ask.split()).count("ranks: JobShape(ranks_per_node=2, nodes=1)") == 2
    in_a_terminal = ["script", "--quiet", "--return", "--command"]
    typed = f"{' '.join(tasks)} --pty bash -c 'if [ $SLURM_PROCID = 0 ]; then {ask}; fi; true'"
    assert "ranks: None" in slurm(*in_a_terminal, typed, os.devnull)
