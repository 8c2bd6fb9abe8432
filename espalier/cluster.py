"""What the launcher of a job says about it: `torchrun`, SLURM's `srun`, or Lightning's own."""

import os
import subprocess
import threading
import time

from espalier.console import say, say_error

_LAUNCHER = "ESPALIER_LAUNCHER_PID"
_WATCH_SECONDS = 0.5


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def slurm_job() -> str | None:
    """As `scontrol` wants it. A shell from `salloc` is not a job in this sense."""
    environment = os.environ
    if "SLURM_JOB_ID" not in environment or environment.get("SLURM_JOB_NAME") in ("bash", "interactive"):
        return None
    if "SLURM_ARRAY_TASK_ID" in environment:
        return (
            f"{environment.get('SLURM_ARRAY_JOB_ID', environment['SLURM_JOB_ID'])}_{environment['SLURM_ARRAY_TASK_ID']}"
        )
    return environment["SLURM_JOB_ID"]


def under_srun() -> bool:
    """With several tasks. A single task starts any other ranks itself, and so does a batch script, which is no step."""
    is_a_script = "SLURM_TASK_PID" in os.environ or not slurm_job()
    tasks = _count("SLURM_STEP_NUM_TASKS", *["SLURM_NTASKS"] * (not is_a_script))
    return tasks > 1 and not under_torchrun()


def launched_shape() -> tuple[int, int] | None:
    """The ranks on each node, and the nodes, if a launcher has started several."""
    if under_torchrun():
        ranks, devices = _count("WORLD_SIZE"), _count("LOCAL_WORLD_SIZE")
        return (devices, ranks // devices) if ranks > 1 else None
    if under_srun() and "SLURM_STEP_NUM_TASKS" in os.environ:
        nodes = _count("SLURM_STEP_NUM_NODES", "SLURM_NNODES")
        return _count("SLURM_STEP_NUM_TASKS") // nodes, nodes
    return None


def _count(*names: str) -> int:
    return next((int(os.environ[name]) for name in names if name in os.environ), 1)


def requeue() -> None:
    if job := slurm_job():
        try:
            subprocess.run(["scontrol", "requeue", job], check=True, timeout=120)
            say(f"Requeued job {job}.")
        except (OSError, subprocess.SubprocessError) as error:
            say_error(f"Job {job} is saved, but could not be requeued: {error}. Submit it again.")


def die_with_the_launcher() -> None:
    """The first rank watches those that it starts. They watch it, or they would wait half an hour for a dead one."""
    if not int(os.environ.get("LOCAL_RANK", 0)):
        os.environ[_LAUNCHER] = str(os.getpid())
    elif (launcher := int(os.environ.get(_LAUNCHER, 0))) and not under_torchrun():  # which does its own watching

        def watch() -> None:
            while os.getppid() == launcher:
                time.sleep(_WATCH_SECONDS)
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()
