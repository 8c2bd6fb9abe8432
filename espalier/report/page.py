"""Sections to HTML."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import yaml
from matplotlib.figure import Figure
from PIL import Image

from espalier.io.files import write_text
from espalier.report.sections import Chart, Evaluation, Gallery, Table
from espalier.settings.components import Config


def write_report(path: Path, config: Config, evaluation: Evaluation, curves: list[dict[str, float]]) -> None:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters |= {"chart": _chart_uri, "image": _image_uri, "cell": _cell}
    sections = [*_training_charts(curves, evaluation), *evaluation.sections]
    page = environment.get_template("page.html").render(
        experiment=config["experiment"],
        run=path.resolve().parent.name,
        is_sample=config["recipe"] == "sample",
        headline=evaluation.headline(),
        caveats=evaluation.caveats,
        charts=[section for section in sections if isinstance(section, Chart)],
        galleries=[section for section in sections if isinstance(section, Gallery)],
        tables=[
            *(section for section in sections if isinstance(section, Table)),
            *[Table("All figures", ["figure", "value"], list(evaluation.metrics.items()))] * bool(evaluation.metrics),
        ],
        config=yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
    )
    write_text(path, page)


def _training_charts(rows: list[dict[str, float]], evaluation: Evaluation) -> list[Chart]:
    rows = [row for row in rows if not any(key.startswith("test/") for key in row)]
    keys = list(dict.fromkeys(key for row in rows for key in row))
    validated = [key.replace("test/", "val/") for key in evaluation.headline_keys]
    plotted = {
        "Loss": [key for key in keys if key.startswith("loss/")],
        "Validation": [key for key in keys if key in validated] or [key for key in keys if key == "val/score"],
        "Learning rate": [key for key in keys if key == "learning_rate"],
        "Images a second": [key for key in keys if key == "speed/images_per_second"],
    }

    def line(key: str) -> tuple[list[float], list[float]]:
        return [row["step"] for row in rows if key in row], [row[key] for row in rows if key in row]

    return [
        Chart(title, "step", {key.rpartition("/")[2]: line(key) for key in chosen}, logarithmic=title == "Loss")
        for title, chosen in plotted.items()
        if chosen
    ]


@matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})
def _chart_uri(chart: Chart) -> str:
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    for label, (x, y) in chart.lines.items():
        axes.plot(x, y, label=label, marker="o" if len(x) < 15 else "", markersize=3)
    if chart.logarithmic:
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    else:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.set_xlabel(chart.x_label)
    axes.grid(alpha=0.25)
    if len(chart.lines) > 1:
        figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    content = io.BytesIO()
    figure.savefig(content, format="svg")
    return _data_uri("image/svg+xml", content)


def _image_uri(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=85)
    return _data_uri("image/jpeg", content)


def _data_uri(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _cell(value: Any) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)
