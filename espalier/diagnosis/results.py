"""What a finished evaluation leaves: the report, the metrics, the bootstrap's draws, and a summary in the console."""

from collections.abc import Mapping

from espalier.checkpoints.run_folder import RunFolder
from espalier.io.console import say
from espalier.io.files import write_json
from espalier.report.charts import curve
from espalier.report.page import write_report
from espalier.report.sections import Evaluation
from espalier.report.text import summary_lines
from espalier.settings.components import Config

CLEAR_RISE = 0.02  # of `val/score`


def write_results(
    folder: RunFolder,
    title: str,
    config: Config,
    evaluation: Evaluation,
    curves: list[dict[str, float]],
    marks: Mapping[str, float],
) -> None:
    """As for `write_report`. `marks` go into `metrics.json` beside the metrics."""
    write_report(folder.report, title, config, evaluation, curves)
    if evaluation.draws:
        write_json(folder.draws, evaluation.draws._asdict())
    write_json(folder.metrics, {**evaluation.metrics, **marks})  # last, because this file marks the run as finished
    say("\n".join([*summary_lines(evaluation), f"Report: {folder.report}"]))


def advice_from_curves(curves: list[dict[str, float]]) -> list[str]:
    """Whether the run was too short."""
    steps, scores = curve(curves, "val/score")
    if len(scores) < 3 or scores[-1] < max(scores[:-1]) + CLEAR_RISE:
        return []
    return [
        f"val/score still rose from {scores[-2]:.3f} to {scores[-1]:.3f} in the last {steps[-1] - steps[-2]:,.0f} "
        f"steps. Try trainer.max_steps={2 * steps[-1]:.0f}."
    ]
