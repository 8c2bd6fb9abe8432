"""Kill small runs of each method at random moments, resume them, and compare with runs that were never killed."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch

from espalier.checkpoints.run_folder import RunFolder
from espalier.data.sample.files import write_sample

KILLS = 30
HANG_SECONDS = 300
EVERY_RUN = "recipe=sample logger=csv trainer.accelerator=cpu trainer.precision=32 trainer.validations=2"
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
    method: str
    ranks: int
    signal: signal.Signals
    victim: str  # all, first or second
    phase: str  # training, a stage, or the test
    moment: float  # as a share of that phase


class Reference(NamedTuple):
    folder: Path
    seconds: dict[str, float]  # of each phase


def main(root: Path, accelerator: str, folder: Path) -> None:
    seed = random.randrange(1000)
    print(f"Seed {seed}")
    verdicts = Counter[bool]()
    for fault, problem in survive(folder, draw_faults(KILLS, random.Random(seed))):
        place = f"{fault.method} on {fault.ranks}, {fault.signal.name} to {fault.victim}, in {fault.phase}"
        print(f"  {place:<62}{problem or 'resumed to the same result'}", flush=True)
        verdicts[not problem] += 1
    print(f"{verdicts[True]} of {KILLS} resumed and finished")
    raise SystemExit(bool(verdicts[False]))


def draw_faults(count: int, rng: random.Random) -> list[Fault]:
    """Each method's phases take turns, so that none is missed."""
    places = [(method, phase) for method, stages in STAGES.items() for phase in ("training", *stages, "test")]
    faults = []
    for number in range(count):
        (method, phase), ranks = places[number % len(places)], 1 + (number // len(places) + number % len(places)) % 2
        victim = "all" if ranks == 1 else rng.choice(["all", "first", "second"])
        faults.append(Fault(method, ranks, rng.choice([signal.SIGKILL, signal.SIGTERM]), victim, phase, rng.random()))
    return faults


def survive(folder: Path, faults: list[Fault]) -> Iterator[tuple[Fault, str]]:
    """Each fault with the phase that it really struck in, and what went wrong, if anything."""
    write_sample(
        folder,
        {"train": 40, "val": 11},
        {"train": 3, "val": 2},
        {"train": 14, "val": 12, "test": 7},
        {"train": 70, "test": 37},
    )
    references: dict[tuple[str, int], Reference] = {}
    for number, fault in enumerate(faults):
        if fault[:2] not in references:
            references[fault[:2]] = _unbroken(folder, *fault[:2])
        reference = references[fault[:2]]
        while not (
            struck := _strike(folder, run := Path(tempfile.mkdtemp(f"-{number}", dir=folder)), fault, reference)
        ):
            fault = fault._replace(moment=fault.moment / 2)  # the run was over first
        phase, problem = struck
        yield fault._replace(phase=phase), problem or _damage(run) or _resume(folder, run, fault, reference)


def _start(root: Path, run: Path, method: str, ranks: int) -> subprocess.Popen[bytes]:
    words = f"experiment={method} {EVERY_RUN} {METHODS[method]} callbacks.saving.every_minutes=0.005".split()
    words += [f"data.root={root}", f"run.dir={run}", f"cache.dir={run}/cache", f"trainer.devices={ranks}"]
    command = [sys.executable, str(Path(__file__).parents[1] / "train.py"), *(word.format(root=root) for word in words)]
    with (run / "log.txt").open("ab") as log:
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        return subprocess.Popen(command, stdout=log, stderr=log, process_group=0, env=environment)


def _phases(process: subprocess.Popen[bytes], run: Path, method: str) -> Iterator[str]:
    """The phase that the run is in, many times a second, until it ends."""
    folder, deadline, done, stamp = RunFolder(run), time.monotonic() + HANG_SECONDS, 0, None
    while process.poll() is None and time.monotonic() < deadline and not folder.metrics.exists():
        said = (run / "log.txt").read_text()
        if "Going on with" in said and stamp != (stamp := folder.last.stat().st_mtime_ns):
            done = len(torch.load(folder.last, weights_only=True)["espalier"]["results"])
        yield [*STAGES[method], "test"][done] if stamp else "training" if "Starting" in said else "start-up"
        time.sleep(0.02)


def _unbroken(root: Path, method: str, ranks: int) -> Reference:
    (run := root / f"{method}-{ranks}").mkdir()
    process, seconds, clock = _start(root, run, method, ranks), dict[str, float](), time.monotonic()
    for phase in _phases(process, run, method):
        before, clock = clock, time.monotonic()
        seconds[phase] = seconds.get(phase, 0) + clock - before
    if process.wait(HANG_SECONDS):
        raise RuntimeError((run / "log.txt").read_text())
    return Reference(run, seconds)


def _strike(root: Path, run: Path, fault: Fault, reference: Reference) -> tuple[str, str] | None:
    process, due, phase = _start(root, run, fault.method, fault.ranks), None, ""
    order = ["start-up", "training", *STAGES[fault.method], "test"]
    for phase in _phases(process, run, fault.method):
        if due is None and order.index(phase) >= order.index(fault.phase):
            due = time.monotonic() + fault.moment * reference.seconds.get(fault.phase, 0)
        if due and time.monotonic() >= due and (victim := _victim(process, fault.victim)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim, fault.signal)
            break
    deadline = time.monotonic() + HANG_SECONDS
    while process.poll() is None or _members(process.pid):
        if time.monotonic() > deadline:
            os.killpg(process.pid, signal.SIGKILL)
            return phase, "HUNG"
        time.sleep(0.1)
    if RunFolder(run).metrics.exists():
        return None
    return phase, "" if process.returncode else "EXITED WITH STATUS 0"


def _victim(process: subprocess.Popen[bytes], which: str) -> int | None:
    """As `os.kill` wants it. The second rank may not have been started yet."""
    if which != "second":
        return -process.pid if which == "all" else process.pid
    with contextlib.suppress(psutil.Error):
        children = psutil.Process(process.pid).children()
        return next((child.pid for child in children if child.environ().get("LOCAL_RANK") == "1"), None)
    return None


def _members(group: int) -> list[int]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            found += [process.pid] * (os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE)
    return found


def _damage(run: Path) -> str:
    """Every file that has its final name must open."""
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
    process = _start(root, run, fault.method, fault.ranks)
    try:
        if process.wait(HANG_SECONDS):
            return "FAILED TO RESUME: " + (run / "log.txt").read_text()[-2000:]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return "HUNG ON RESUME"
    folders = RunFolder(run), RunFolder(reference.folder)
    ours, theirs = (torch.load(folder.best, weights_only=True)["state_dict"] for folder in folders)
    if not all(ours[name].equal(theirs[name]) for name in theirs):
        return "OTHER WEIGHTS"
    return (
        ""
        if json.loads(folders[0].metrics.read_text()) == json.loads(folders[1].metrics.read_text())
        else "OTHER FIGURES"
    )
