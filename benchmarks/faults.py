"""Kill small runs of each method at random moments, resume them, and compare with runs that were never killed."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch

from espalier.checkpoints.run_folder import RunFolder
from espalier.data.sample.files import write_sample
from espalier.io.files import read_json

KILLS = 30
HANG_SECONDS = 300
TRAIN_SCRIPT = Path(__file__).parents[1] / "train.py"
EVERY_RUN = (
    "recipe=sample logger=csv trainer.accelerator=cpu trainer.precision=32 trainer.validations=2 "
    "callbacks.saving.every_minutes=0.005"
)
FEW_TRIALS = "model.rescoring.folds=2 model.rescoring.boosted.trees=[20] model.rescoring.structured.c=[2]"
METHODS = {
    "yolo9000": "model.tree={root}/sample.tree backbone.width=0.06 data.train_sizes=[64,96] data.size=96 "
    "data.batch_size=8 data.workers=1 trainer.max_steps=40",
    "rcnn_context": f"trainer.max_steps=20 {FEW_TRIALS}",
    "annotation": "backbone.width=0.06 data.size=32 data.batch_size=8 "
    "model.regions.search.side=48 trainer.max_steps=60",
}
STAGES = {"yolo9000": [], "rcnn_context": ["heads", "rescorers"], "annotation": ["completion"]}


class Fault(NamedTuple):
    """One signal, sent to one run."""

    method: str
    ranks: int
    signal: signal.Signals
    victim: str  # which ranks get it: all, first or second
    phase: str  # training, a stage, or test
    moment: float  # as a share of that phase


class Reference(NamedTuple):
    """A run that was never killed."""

    folder: Path
    seconds: dict[str, float]  # of each phase


class Strike(NamedTuple):
    """How a run took its signal."""

    phase: str  # in which the signal really came
    problem: str  # empty if the run ended as it should


def main(root: Path, accelerator: str, folder: Path) -> None:
    seed = random.randrange(1000)
    print(f"Seed {seed}")
    failures = 0
    for fault, problem in survive(folder, draw_faults(KILLS, random.Random(seed))):
        description = f"{fault.method} on {fault.ranks}, {fault.signal.name} to {fault.victim}, in {fault.phase}"
        print(f"  {description:<62}{problem or 'resumed to the same result'}", flush=True)
        if problem:
            failures += 1
    print(f"{KILLS - failures} of {KILLS} resumed and finished")
    raise SystemExit(1 if failures else 0)


def draw_faults(count: int, rng: random.Random) -> list[Fault]:
    """The phases of all methods take turns, so that none is missed. Each alternates between one rank and two."""
    targets = [(method, phase) for method in METHODS for phase in _phases(method)]
    faults = []
    for number in range(count):
        turn, index = divmod(number, len(targets))
        method, phase = targets[index]
        ranks = 1 + (turn + index) % 2
        victim = "all" if ranks == 1 else rng.choice(["all", "first", "second"])
        stop_signal = rng.choice([signal.SIGKILL, signal.SIGTERM])
        faults.append(Fault(method, ranks, stop_signal, victim, phase, moment=rng.random()))
    return faults


def survive(folder: Path, faults: list[Fault]) -> Iterator[tuple[Fault, str]]:
    """For each fault: start a run in `folder`, kill it, and resume it.

    Yields:
        The fault, with the phase that it really struck in, and what went wrong. That is empty if nothing did.
    """
    scenes = {"train": 40, "val": 11}
    portraits = {"train": 3, "val": 2}
    voc_scenes = {"train": 14, "val": 12, "test": 7}
    tagged_scenes = {"train": 70, "test": 37}
    write_sample(folder, scenes, portraits, voc_scenes, tagged_scenes)

    references: dict[tuple[str, int], Reference] = {}
    for number, fault in enumerate(faults):
        kind_of_run = (fault.method, fault.ranks)
        if kind_of_run not in references:
            references[kind_of_run] = _unbroken_run(folder, fault.method, fault.ranks)
        reference = references[kind_of_run]

        while True:
            run = Path(tempfile.mkdtemp(f"-{number}", dir=folder))
            if strike := _strike(folder, run, fault, reference):
                break
            fault = fault._replace(moment=fault.moment / 2)  # the run was over first
        problem = strike.problem or _damaged_file(run) or _resume(folder, run, fault, reference)
        yield fault._replace(phase=strike.phase), problem


def _phases(method: str) -> list[str]:
    return ["training", *STAGES[method], "test"]


def _start(root: Path, run: Path, method: str, ranks: int) -> subprocess.Popen[bytes]:
    """Start or resume a run, in a process group of its own."""
    words = [f"experiment={method}", *EVERY_RUN.split()]
    words += [word.format(root=root) for word in METHODS[method].split()]
    words += [f"data.root={root}", f"run.dir={run}", f"cache.dir={run}/cache", f"trainer.devices={ranks}"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with _log(run).open("ab") as log:
        command = [sys.executable, str(TRAIN_SCRIPT), *words]
        return subprocess.Popen(command, stdout=log, stderr=log, process_group=0, env=environment)


def _log(run: Path) -> Path:
    return run / "log.txt"


def _follow(process: subprocess.Popen[bytes], run: Path, method: str) -> Iterator[str]:
    """The phase that the run is in, many times a second, until it ends."""
    folder = RunFolder(run)
    deadline = time.monotonic() + HANG_SECONDS
    phase = "start-up"
    last_save = None
    while process.poll() is None and time.monotonic() < deadline and not folder.metrics.exists():
        output = _log(run).read_text()
        if "Going on with" in output:  # training is over, and the checkpoint counts the finished stages
            saved_at = folder.last.stat().st_mtime_ns
            if saved_at != last_save:
                last_save = saved_at
                finished_stages = torch.load(folder.last, weights_only=True)["espalier"]["results"]
                phase = _phases(method)[1 + len(finished_stages)]
        elif "Starting" in output:
            phase = "training"
        yield phase
        time.sleep(0.02)


def _unbroken_run(root: Path, method: str, ranks: int) -> Reference:
    run = root / f"{method}-{ranks}"
    run.mkdir()
    process = _start(root, run, method, ranks)
    seconds: dict[str, float] = {}
    last_look = time.monotonic()
    for phase in _follow(process, run, method):
        now = time.monotonic()
        seconds[phase] = seconds.get(phase, 0) + now - last_look
        last_look = now
    if process.wait(HANG_SECONDS) != 0:
        raise RuntimeError(_log(run).read_text())
    return Reference(run, seconds)


def _strike(root: Path, run: Path, fault: Fault, reference: Reference) -> Strike | None:
    """Start a run, send it the fault's signal, and wait for its end. None if it finished all the same."""
    process = _start(root, run, fault.method, fault.ranks)
    phase = _signal_when_due(process, run, fault, reference)

    deadline = time.monotonic() + HANG_SECONDS
    while process.poll() is None or _has_live_members(process.pid):
        if time.monotonic() > deadline:
            os.killpg(process.pid, signal.SIGKILL)
            return Strike(phase, "HUNG")
        time.sleep(0.1)
    if RunFolder(run).metrics.exists():
        return None
    if process.returncode == 0:
        return Strike(phase, "EXITED WITH STATUS 0")
    return Strike(phase, problem="")


def _signal_when_due(process: subprocess.Popen[bytes], run: Path, fault: Fault, reference: Reference) -> str:
    """Returns the phase that the run was last seen in."""
    phases = _phases(fault.method)
    due_phases = phases[phases.index(fault.phase) :]  # a short phase may pass between two looks
    delay = fault.moment * reference.seconds.get(fault.phase, 0)
    due_at = None
    phase = ""
    for phase in _follow(process, run, fault.method):
        if due_at is None and phase in due_phases:
            due_at = time.monotonic() + delay
        is_due = due_at is not None and time.monotonic() >= due_at
        if is_due and (victim := _victim_id(process, fault.victim)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim, fault.signal)
            break
    return phase


def _victim_id(process: subprocess.Popen[bytes], victim: str) -> int | None:
    """As `os.kill` wants it. None if the second rank is meant, and has not been started yet."""
    if victim == "all":
        return -process.pid  # stands for its process group
    if victim == "first":
        return process.pid
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(process.pid).children():
            if child.environ().get("LOCAL_RANK") == "1":
                return child.pid
    return None


def _has_live_members(group: int) -> bool:
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def _damaged_file(run: Path) -> str:
    """Every file that has its final name must open. Returns the problem, if there is one."""
    for path in run.rglob("[!.]*.*"):
        try:
            if path.suffix in (".ckpt", ".pt"):
                torch.load(path, weights_only=True)
            elif path.suffix == ".npy" and path.parent.suffix != ".part":
                np.load(path)
        except Exception as error:
            return f"DAMAGED {path.name}: {error}"
    return ""


def _resume(root: Path, run: Path, fault: Fault, reference: Reference) -> str:
    """Finish a killed run, and compare it with the reference. Returns the problem, if there is one."""
    process = _start(root, run, fault.method, fault.ranks)
    try:
        if process.wait(HANG_SECONDS) != 0:
            return "FAILED TO RESUME: " + _log(run).read_text()[-2000:]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return "HUNG ON RESUME"

    weights = _best_weights(run)
    expected_weights = _best_weights(reference.folder)
    if not all(weights[name].equal(expected) for name, expected in expected_weights.items()):
        return "OTHER WEIGHTS"
    if read_json(RunFolder(run).metrics) != read_json(RunFolder(reference.folder).metrics):
        return "OTHER METRICS"
    return ""


def _best_weights(run: Path) -> dict[str, torch.Tensor]:
    return torch.load(RunFolder(run).best, weights_only=True)["state_dict"]
