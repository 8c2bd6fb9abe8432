"""What the launcher of a job says about it: `torchrun`, SLURM's `srun`, or Lightning's own."""

import atexit
import faulthandler
import os
import subprocess
import threading
import time

from espalier.io.console import say, say_error

_LAUNCHER = "ESPALIER_LAUNCHER_PID"
_WATCH_SECONDS = 0.5
_SHUTDOWN_SECONDS = 60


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
    if under_torchrun() or _in_a_tasks_shell():
        return False
    if "SLURM_TASK_PID" in os.environ or not slurm_job():
        return _count("SLURM_STEP_NUM_TASKS") > 1
    return _count("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS") > 1


def _in_a_tasks_shell() -> bool:
    """`srun --pty bash` counts all its tasks in the variables, but a command typed there runs only once."""
    has_shell = "SLURM_PTY_PORT" in os.environ or os.environ.get("SLURM_JOB_NAME") == "bash"
    return has_shell and os.environ.get("SLURM_TASK_PID") != str(os.getpid())


def launched_shape() -> tuple[int, int] | None:
    """The ranks on each node, and the nodes, if a launcher has started several."""
    if under_torchrun():
        ranks, devices = _count("WORLD_SIZE"), _count("LOCAL_WORLD_SIZE")
        return (devices, ranks // devices) if ranks > 1 else None
    if under_srun() and "SLURM_STEP_NUM_TASKS" in os.environ:
        nodes = _count("SLURM_STEP_NUM_NODES", "SLURM_NNODES")
        return _count("SLURM_STEP_NUM_TASKS") // nodes, nodes
    return None


def cores_of_a_rank(devices: int) -> int:
    """This rank's share of the cores, on a node with `devices` ranks.

    `srun` may have bound the rank to its share already, or may have left it all of the machine.
    """
    usable = os.process_cpu_count() or 1
    if not under_srun() or not (shape := launched_shape()):
        return max(1, usable // devices)
    node_cores = int(os.environ.get("SLURM_CPUS_ON_NODE", usable))
    share = int(os.environ.get("SLURM_CPUS_PER_TASK", node_cores // shape[0]))
    return max(1, min(share, usable))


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
        die_with_parent(launcher)


def die_with_parent(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def limit_shutdown() -> None:
    """For a rank that has failed. At exit, NCCL can wait for the other ranks for ever, while the job keeps its GPUs."""
    atexit.register(faulthandler.dump_traceback_later, _SHUTDOWN_SECONDS, file=2, exit=True)
