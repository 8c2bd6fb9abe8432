"""Only the main thread may handle signals, but a run may be started from any thread."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import espalier
from espalier.distributed import stopping
from tests.running import tiny


def in_another_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def handlers():
    return [signal.getsignal(number) for number in stopping.STOP_SIGNALS]


def handlers_in_a_run():
    with stopping.deferring_time_limit(), stopping.watching(Path("run"), save_every_minutes=1):
        return handlers()


def test_only_the_main_thread_installs_handlers():
    before = handlers()
    assert in_another_thread(handlers_in_a_run) == before
    assert set(handlers_in_a_run()).isdisjoint(before)
    assert handlers() == before


def test_another_thread_still_saves_by_the_clock():
    saves = []

    def reach_a_safe_point():
        with stopping.watching(Path("run"), save_every_minutes=0):
            stopping.safe_point(lambda: saves.append("saved"))

    in_another_thread(reach_a_safe_point)
    assert saves == ["saved"]


def test_a_run_trains_in_another_thread(tiny_data):
    run = in_another_thread(espalier.train, *tiny(tiny_data, "run"))
    assert 0 <= run.metrics["test/map50"] <= 1
    assert run.report.exists()
