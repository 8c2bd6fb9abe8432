"""Which of several runs is the best, by how much, and with which settings."""

import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import yaml

from espalier.checkpoints.run_folder import RunFolder
from espalier.diagnosis.bootstrap import FEWEST_IMAGES, paired_interval
from espalier.errors import UserError, did_you_mean, some_of
from espalier.io.console import say
from espalier.io.curves import read_curves
from espalier.io.files import read_json, read_text
from espalier.io.tables import write_table
from espalier.report.charts import curve
from espalier.report.page import write_report
from espalier.report.sections import Chart, Draws, Evaluation, Row, Section, Table
from espalier.report.text import table_lines
from espalier.settings import overrides
from espalier.settings.components import Config
from espalier.settings.migrations import migrate_config

OUTPUTS = ("comparison.csv", "report.html")
SHOWN_METRICS = ("map50", "map", "map50_label_only", "top1", "f1", "completion_recall")  # the CSV file has all
IDLE_KEYS = ("run.", "cache.", "logger.", "callbacks.", "format", "metric")  # no result depends on these
MOST_SHOWN_SETTINGS = 6  # in the first table
MOST_LINES = 10
ABSENT = "-"


@dataclass(frozen=True)
class _Run:
    name: str
    settings: Config  # by dotted key
    metrics: dict[str, float]
    curves: list[dict[str, float]]
    draws: Draws | None

    @classmethod
    def read(cls, folder: RunFolder, name: str, metric: str) -> _Run:
        try:
            config = yaml.safe_load(read_text(folder.config))
            if "callbacks" in config:  # an evaluation's config has no format of its own
                migrate_config(config, config.get("format", 1))
            settings = overrides.flatten(config)
            draws = Draws(**read_json(folder.draws)) if folder.draws.exists() else None
            metrics = {key: float(value) for key, value in read_json(folder.metrics).items()}
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{folder.path} is not a run of Espalier, or its files are damaged.") from error
        curves = read_curves(folder.curves)
        if scores := curve(curves, "val/score")[1]:
            best = next(row for row in curves if row.get("val/score") == max(scores))
            metrics = {key: value for key, value in best.items() if key.startswith("val/")} | metrics
        with suppress(UserError):  # it is the value that a sweep's job returns
            metrics[metric] = folder.score(metric)
        return cls(name, settings, metrics, curves, draws)

    @property
    def paired_key(self) -> str | None:
        """That of the metric whose draws it has."""
        keys = [f"{split}/{self.draws.metric}" for split in ("test", "val")] if self.draws else []
        return next((key for key in keys if key in self.metrics), None)


def compare_runs(folders: Sequence[RunFolder], metric: str, destination: str | None) -> None:
    """Print the comparison, and write it to the folder `destination`, or else to a new one."""
    paths = [os.path.abspath(folder.path) for folder in folders]
    names = [os.path.relpath(path, os.path.commonpath([os.path.dirname(path) for path in paths])) for path in paths]
    runs = [_Run.read(folder, name, metric) for folder, name in zip(folders, names, strict=True)]
    metric = _ranking_metric(runs, metric)
    sign = 1 if _is_better_when_low(metric) else -1
    runs.sort(key=lambda run: sign * run.metrics[metric] if metric in run.metrics else math.inf)

    keys = _differing_keys(runs)
    table = _summary_table(runs, keys, metric)
    verdict = _verdict(runs, metric)
    sections: list[Section] = [table, *_charts(runs)]
    if len(keys) > MOST_SHOWN_SETTINGS:
        rows: list[Row] = [[key, *(_setting(run, key) for run in runs)] for key in keys]
        sections.append(Table("All settings that differ", ["setting", *(run.name for run in runs)], rows))

    with RunFolder.claimed(destination, "compare", "compare", OUTPUTS) as folder:
        write_table(folder.path / "comparison.csv", _all_rows(runs, keys))
        config = {"runs": paths, "metric": metric}
        write_report(folder.report, "Comparison", config, Evaluation({}, [], sections, advice=verdict), [])
    say("\n".join(["", *table_lines(table), "", *verdict, f"Report: {folder.report}"]))


def _is_better_when_low(metric: str) -> bool:
    return metric.startswith("loss/") or "_lost_" in metric


def _ranking_metric(runs: Sequence[_Run], wanted: str) -> str:
    """Evaluations have no validation score, so their main metric stands in."""
    if wanted == "val/score" and not all(wanted in run.metrics for run in runs):
        shared = [key for key in _shown_metrics(runs) if all(key in run.metrics for run in runs)]
        wanted = shared[0] if shared else wanted
    known = {key for run in runs for key in run.metrics}
    if wanted not in known:
        raise UserError(f"No run has the metric {wanted}.{did_you_mean(wanted, known)}")
    return wanted


def _shown_metrics(runs: Sequence[_Run]) -> list[str]:
    for split in ("test", "val"):
        keys = [f"{split}/{name}" for name in SHOWN_METRICS]
        if present := [key for key in keys if any(key in run.metrics for run in runs)]:
            return present
    return []


def _differing_keys(runs: Sequence[_Run]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.settings if not key.startswith(IDLE_KEYS))
    return [key for key in keys if len({_setting(run, key) for run in runs}) > 1]


def _setting(run: _Run, key: str) -> str:
    """As it would be typed."""
    value = run.settings.get(key, ABSENT)
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def _difference(run: _Run, best: _Run) -> tuple[float, float, float] | None:
    """From the best run, with its interval. None unless the two were scored on the same images."""
    key = run.paired_key
    if run is best or key is None or key != best.paired_key or not (run.draws and best.draws):
        return None
    difference = run.metrics[key] - best.metrics[key]
    interval = paired_interval(difference, run.draws, best.draws)
    return (difference, *interval) if interval else None


def _summary_table(runs: Sequence[_Run], keys: list[str], metric: str) -> Table:
    keys = keys[:MOST_SHOWN_SETTINGS]
    metrics = list(dict.fromkeys([metric, *_shown_metrics(runs)]))
    differences = [_difference(run, runs[0]) for run in runs]
    columns = ["run", *metrics]
    rows: list[list[str | float]] = [[run.name, *(run.metrics.get(key, ABSENT) for key in metrics)] for run in runs]
    if any(differences):
        columns.append(f"{runs[0].paired_key} against the first (95%)")
        for row, difference in zip(rows, differences, strict=True):
            row.append("{:+.3f} ({:+.3f} to {:+.3f})".format(*difference) if difference else ABSENT)
    for row, run in zip(rows, runs, strict=True):  # last, because their long names would push the metrics out of sight
        row += [_setting(run, key) for key in keys]
    return Table(f"Runs, by {metric}", [*columns, *keys], rows, is_main=True)


def _all_rows(runs: Sequence[_Run], keys: list[str]) -> list[Row]:
    metrics = list(dict.fromkeys(key for run in runs for key in run.metrics))
    rows: list[Row] = [["run", *keys, *metrics, "difference", "difference_low", "difference_high"]]
    for run in runs:
        settings = [_setting(run, key) if key in run.settings else "" for key in keys]
        values: Row = [run.metrics.get(key, "") for key in metrics]
        rows.append([run.name, *settings, *values, *(_difference(run, runs[0]) or [""] * 3)])
    return rows


def _verdict(runs: Sequence[_Run], metric: str) -> list[str]:
    best, *others = runs
    extreme = "lowest" if _is_better_when_low(metric) else "highest"
    sentences = [f"The run {best.name} has the {extreme} {metric}, {best.metrics[metric]:.3f}."]
    differences = {run.name: _difference(run, best) for run in others}
    if ties := [name for name, found in differences.items() if found and found[1] <= 0 <= found[2]]:
        sentences.append(f"By {best.paired_key}, the images cannot tell it apart from {some_of(ties)}.")
    if better := [name for name, found in differences.items() if found and found[1] > 0]:
        sentences.append(f"By {best.paired_key}, it is behind {some_of(better)}.")
    if unpaired := [name for name, found in differences.items() if not found]:
        sentences.append(
            f"There is no interval for {some_of(unpaired)}. That needs the same {FEWEST_IMAGES} or more test images in "
            "both runs, with the same labels. For a run of an earlier release, compare an `espalier eval` of it."
        )
    return sentences


def _charts(runs: Sequence[_Run]) -> list[Chart]:
    charts = []
    for title, key in (("Validation score", "val/score"), ("Loss", "loss/total"), ("Learning rate", "learning_rate")):
        lines = {run.name: curve(run.curves, key) for run in runs[:MOST_LINES]}
        if lines := {name: line for name, line in lines.items() if line[0]}:
            charts.append(Chart(title, "step", lines, logarithmic=key == "loss/total"))
    return charts
