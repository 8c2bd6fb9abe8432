"""The charts of a training run, and drawing any chart as SVG."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from espalier.report.sections import Chart, validation_key

MOST_MARKED_POINTS = 14  # a line with more is drawn without markers
LONGEST_LABEL = 22  # of a line, in characters
_STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}
warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the browser draws the text, with its own fonts


def training_charts(curves: list[dict[str, float]], headline_keys: Sequence[str]) -> list[Chart]:
    """Loss, validation metrics, learning rate and speed by step, as far as the run logged them.

    Args:
        curves: The rows of `metrics.csv`.
        headline_keys: The test metrics whose validation values are drawn. If none was logged, `val/score` is.
    """
    logged_keys = list(dict.fromkeys(key for row in curves if not _is_from_the_test(row) for key in row))

    def chart(title: str, keys: Sequence[str], logarithmic: bool = False) -> Chart:
        lines = {key.rpartition("/")[2]: curve(curves, key) for key in logged_keys if key in keys}
        return Chart(title, "step", lines, logarithmic)

    loss_keys = [key for key in logged_keys if key.startswith("loss/")]
    validation_keys = [key for key in map(validation_key, headline_keys) if key in logged_keys]
    charts = [
        chart("Loss", loss_keys, logarithmic=True),
        chart("Validation", validation_keys or ["val/score"]),
        chart("Learning rate", ["learning_rate"]),
        chart("Images per second", ["speed/images_per_second"]),
    ]
    return [chart for chart in charts if chart.lines]


def _is_from_the_test(row: dict[str, float]) -> bool:
    return any(key.startswith("test/") for key in row)


def curve(rows: list[dict[str, float]], key: str) -> tuple[Sequence[float], Sequence[float]]:
    """The steps at which `key` was logged during training, and its values."""
    logged = [row for row in rows if key in row and not _is_from_the_test(row)]
    return [row["step"] for row in logged], [row[key] for row in logged]


@matplotlib.rc_context(_STYLE)
def as_svg(chart: Chart) -> bytes:
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    for x, y in chart.lines.values():
        marker = "o" if len(x) <= MOST_MARKED_POINTS else ""
        axes.plot(x, y, marker=marker, markersize=3)

    if chart.logarithmic:
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    else:
        _, top = axes.get_ylim()
        axes.set_ylim(0, 1.05 * top)
    axes.set_xlabel(chart.x_label)
    axes.grid(alpha=0.25)
    if len(chart.lines) > 1:
        labels = [label if len(label) <= LONGEST_LABEL else f"...{label[-LONGEST_LABEL:]}" for label in chart.lines]
        figure.legend(axes.lines, labels, loc="outside right upper", frameon=False, fontsize="small")

    content = io.BytesIO()
    figure.savefig(content, format="svg")
    return content.getvalue()
