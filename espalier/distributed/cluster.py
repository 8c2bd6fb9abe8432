"""What the launcher of a job says about it: `torchrun`, SLURM's `srun`, or Lightning's own."""

import atexit
import faulthandler
import os
import subprocess
import threading
import time
from typing import NamedTuple

from espalier.io.console import say, say_error

_LAUNCHER_PID = "ESPALIER_LAUNCHER_PID"  # the variable by which the first rank tells the others its process id
_WATCH_SECONDS = 0.5  # between two looks at the parent process
_SHUTDOWN_SECONDS = 60
_REQUEUE_SECONDS = 120  # to wait for `scontrol`


class JobShape(NamedTuple):
    ranks_per_node: int
    nodes: int


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def slurm_job() -> str | None:
    """The id of this SLURM job, as `scontrol` wants it. None outside a job, and in a shell from `salloc`."""
    job = os.environ.get("SLURM_JOB_ID")
    is_interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    if job is None or is_interactive:
        return None
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        array_job = os.environ.get("SLURM_ARRAY_JOB_ID", job)
        return f"{array_job}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return job


def under_srun() -> bool:
    """Whether `srun` has started this process as one of several tasks.

    A single task starts any other ranks itself. So does a batch script that does not call `srun`.
    """
    if under_torchrun() or _in_a_tasks_shell():
        return False
    if "SLURM_TASK_PID" in os.environ or not slurm_job():  # only the tasks of a step count, not those of the job
        return _count("SLURM_STEP_NUM_TASKS") > 1
    return _count("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS") > 1


def _in_a_tasks_shell() -> bool:
    """`srun --pty bash` counts all its tasks in the variables, but a command typed there runs only once."""
    has_shell = "SLURM_PTY_PORT" in os.environ or os.environ.get("SLURM_JOB_NAME") == "bash"
    is_the_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    return has_shell and not is_the_task


def launched_shape() -> JobShape | None:
    """How the ranks lie on the nodes, if a launcher has started several."""
    if under_torchrun():
        ranks = _count("WORLD_SIZE")
        ranks_per_node = _count("LOCAL_WORLD_SIZE")
        return JobShape(ranks_per_node, ranks // ranks_per_node) if ranks > 1 else None
    if under_srun() and "SLURM_STEP_NUM_TASKS" in os.environ:
        ranks = _count("SLURM_STEP_NUM_TASKS")
        nodes = _count("SLURM_STEP_NUM_NODES", "SLURM_NNODES")
        return JobShape(ranks // nodes, nodes)
    return None


def cores_of_a_rank(devices: int) -> int:
    """This rank's share of the cores, on a node with `devices` ranks.

    `srun` may have bound the rank to its share already, or may have left it all of the machine.
    """
    usable = os.process_cpu_count() or 1
    shape = launched_shape() if under_srun() else None
    if shape is None:
        return max(1, usable // devices)
    node_cores = int(os.environ.get("SLURM_CPUS_ON_NODE", usable))
    share = int(os.environ.get("SLURM_CPUS_PER_TASK", node_cores // shape.ranks_per_node))
    return max(1, min(share, usable))


def _count(*variables: str) -> int:
    """The number in the first of these environment variables that is set, or else 1."""
    for variable in variables:
        if variable in os.environ:
            return int(os.environ[variable])
    return 1


def requeue() -> None:
    """Ask SLURM to run this job again. Outside a job, it does nothing."""
    job = slurm_job()
    if not job:
        return
    try:
        subprocess.run(["scontrol", "requeue", job], check=True, timeout=_REQUEUE_SECONDS)
        say(f"Requeued job {job}.")
    except (OSError, subprocess.SubprocessError) as error:
        say_error(f"Job {job} is saved, but could not be requeued: {error}. Submit it again.")


def die_with_the_launcher() -> None:
    """Make the ranks that the first rank starts end when it does. Every rank calls this.

    The first rank watches the others anyway. They would wait half an hour for it if it was killed.
    """
    is_first_on_node = int(os.environ.get("LOCAL_RANK", 0)) == 0
    if is_first_on_node:
        os.environ[_LAUNCHER_PID] = str(os.getpid())
        return
    launcher = int(os.environ.get(_LAUNCHER_PID, 0))
    if launcher and not under_torchrun():  # `torchrun` does its own watching
        die_with_parent(launcher)


def die_with_parent(parent: int) -> None:
    """End this process as soon as the process with the id `parent` is no longer its parent."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def limit_shutdown() -> None:
    """Give a rank that has failed only a minute to exit.

    At exit, NCCL can wait for the other ranks for ever, while the job keeps its GPUs.
    """
    atexit.register(faulthandler.dump_traceback_later, _SHUTDOWN_SECONDS, file=2, exit=True)
