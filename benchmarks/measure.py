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
    """A command, to be run from the checkout."""
    return [sys.executable, *words]


def describe_machine(device: torch.device) -> str:
    name = torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    return f"PyTorch {torch.__version__} on {name}, {'with' if has_bf16(device.type) else 'without'} bf16 in hardware"


def median_milliseconds(works: Mapping[str, Work], rounds: int) -> dict[str, float]:
    """The contenders take turns, so that a busy moment of the machine falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(1 + rounds):
        for name, work in works.items():
            start = time.perf_counter()
            work()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(seconds[1:]) for name, seconds in times.items()}  # the first warms up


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
    return max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def print_ratios(title: str, values: Mapping[str, float], unit: str, targets: Mapping[str, float]) -> None:
    """The first value is the baseline. A ratio is baseline / ours, so higher is better."""
    print(f"\n{title}")
    (baseline_name, baseline), *ours = values.items()
    print(f"  {baseline_name:<16}{baseline:9.1f} {unit}")
    for name, value in ours:
        ratio, target = baseline / value, targets.get(name)
        verdict = f"  target {target}x: {'met' if ratio >= target else 'MISSED'}" if target else ""
        print(f"  {name:<16}{value:9.1f} {unit}  {ratio:5.2f}x{verdict}", flush=True)
