"""Filling the template `page.html` with a run's results. Charts, images, style and script are embedded in it."""

import base64
import hashlib
from pathlib import Path

import jinja2
import yaml
from markupsafe import Markup

from espalier.io.files import write_text
from espalier.report.charts import as_svg, training_charts
from espalier.report.examples import Examples, data_uri, image_uri
from espalier.report.sections import Chart, Evaluation, Gallery, Table
from espalier.report.text import cell_text
from espalier.settings.components import Config

FOLDER = Path(__file__).parent


def write_report(
    path: Path, title: str, config: Config, evaluation: Evaluation, curves: list[dict[str, float]]
) -> None:
    """Write the report of a run.

    Args:
        path: The HTML file. The name of its folder is shown as the run's name.
        title: Such as the experiment's name.
        config: It is shown at the end.
        evaluation: The run's metrics and sections.
        curves: The rows of `metrics.csv`, or none if nothing was trained.
    """

    def sections[Kind](kind: type[Kind]) -> list[Kind]:
        return [section for section in evaluation.sections if isinstance(section, kind)]

    tables = sections(Table)
    if evaluation.metrics:
        tables.append(Table("All metrics", ["metric", "value"], list(evaluation.metrics.items())))
    script = (FOLDER / "examples.js").read_text(encoding="utf-8")

    page = _template().render(
        title=title,
        run=path.resolve().parent.name,
        is_sample=config.get("recipe") == "sample",
        evaluation=evaluation,
        charts=training_charts(curves, evaluation.headline_keys) + sections(Chart),
        galleries=sections(Gallery),
        tables=tables,
        examples=next(iter(sections(Examples)), None),
        config=yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),  # no other script may run
    )
    write_text(path, page)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(FOLDER), autoescape=True)
    environment.filters |= {"chart": _chart_uri, "image": image_uri, "cell": cell_text}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html")


def _chart_uri(chart: Chart) -> str:
    return data_uri("image/svg+xml", as_svg(chart))
