"""Filling the template `page.html` with a run's results. Charts and images are embedded in it."""

import base64
import io
from pathlib import Path

import jinja2
import yaml
from PIL import Image

from espalier.io.files import write_text
from espalier.report.charts import as_svg, training_charts
from espalier.report.sections import Chart, Evaluation, Gallery, Table
from espalier.settings.components import Config


def write_report(path: Path, config: Config, evaluation: Evaluation, curves: list[dict[str, float]]) -> None:
    """Write the report of a run.

    Args:
        path: The HTML file. The name of its folder is shown as the run's name.
        config: It is shown at the end.
        evaluation: The run's metrics and sections.
        curves: The rows of `metrics.csv`, or none if nothing was trained.
    """
    charts = training_charts(curves, evaluation.headline_keys)
    charts += [section for section in evaluation.sections if isinstance(section, Chart)]
    galleries = [section for section in evaluation.sections if isinstance(section, Gallery)]
    tables = [section for section in evaluation.sections if isinstance(section, Table)]
    if evaluation.metrics:
        tables.append(Table("All metrics", ["metric", "value"], list(evaluation.metrics.items())))

    page = _template().render(
        experiment=config["experiment"],
        run=path.resolve().parent.name,
        is_sample=config["recipe"] == "sample",
        headline=evaluation.headline(),
        caveats=evaluation.caveats,
        charts=charts,
        galleries=galleries,
        tables=tables,
        config=yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
    )
    write_text(path, page)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters |= {"chart": _chart_uri, "image": _image_uri, "cell": _cell_text}
    return environment.get_template("page.html")


def _chart_uri(chart: Chart) -> str:
    return _data_uri("image/svg+xml", as_svg(chart))


def _image_uri(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=85)
    return _data_uri("image/jpeg", content.getvalue())


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _cell_text(value: str | int | float) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)
