"""Timing and memory, and how a comparison is printed."""

import itertools
import statistics
import sys
import time
from collections.abc import Callable, Mapping

import torch

from espalier.distributed.devices import has_bf16

Work = Callable[[], object]


def python(*words: str) -> list[str]:
    """The command that runs this Python with these arguments."""
    return [sys.executable, *words]


def describe_machine(device: torch.device) -> str:
    name = torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    bf16 = "with bf16" if has_bf16(device.type) else "without bf16"
    return f"PyTorch {torch.__version__} on {name}, {bf16} in hardware"


def median_milliseconds(works: Mapping[str, Work], rounds: int) -> dict[str, float]:
    """Time each piece of work. They take turns, so that a busy moment of the machine falls on all of them."""
    for work in works.values():
        _seconds(work)  # to warm up
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            times[name].append(_seconds(work))
    return {name: 1000 * statistics.median(seconds) for name, seconds in times.items()}


def _seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def peak_bytes(work: Work, device: torch.device) -> int:
    """The most tensor memory that `work` holds at once, beyond what existed before it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    bytes_held = itertools.accumulate(event.nbytes() for event in events)  # freeing counts as negative
    return max(bytes_held)


def print_ratios(title: str, values: Mapping[str, float], unit: str, targets: Mapping[str, float]) -> None:
    """Print a comparison. A ratio is the baseline's value divided by ours, so higher is better.

    Args:
        title: The first line.
        values: Times or sizes, by name. The first is the baseline.
        unit: Of the values.
        targets: The ratio that some of the names should reach.
    """
    print(f"\n{title}")
    (baseline_name, baseline), *ours = values.items()
    print(f"  {baseline_name:<16}{baseline:9.1f} {unit}")
    for name, value in ours:
        ratio = baseline / value
        line = f"  {name:<16}{value:9.1f} {unit}  {ratio:5.2f}x"
        if target := targets.get(name):
            verdict = "met" if ratio >= target else "MISSED"
            line += f"  target {target}x: {verdict}"
        print(line, flush=True)
