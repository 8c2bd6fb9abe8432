"""The report's tables and charts. Every metric in them comes from `espalier.metrics.detection` or from the trials."""

from collections.abc import Mapping, Sequence

import numpy as np

from espalier.diagnosis.bootstrap import map_gains
from espalier.metrics.detection import DetectionScores
from espalier.report.sections import Chart, Section, Table
from rcnn_context.fitted import FittedRescorers, Trial
from rcnn_context.structured.mean_field import MeanFieldModel
from rcnn_context.structured.model import StructuredModel

TITLES = {"input": "as given", "wbf": "weighted boxes fusion", "nms": "NMS", "soft_nms": "Soft-NMS"}
RECALLS = np.linspace(0, 1, 101)
SHOWN_RELATIONS = 15  # of each sign

# How each rescorer did on the same candidates, by its name. "input" stands for another detector's own scores.
Comparison = Mapping[str, DetectionScores]


def comparison_metrics(comparison: Comparison, in_use: str) -> dict[str, float]:
    """The metrics of the rescorer in use, such as `map50`, and those of each under its name, such as `map50_nms`."""
    metrics = comparison[in_use].protocol_metrics()
    for name, result in comparison.items():
        for key, value in result.protocol_metrics().items():
            metrics[f"{key}_{name}"] = value
    return metrics


def gains(comparison: Comparison, in_use: str) -> tuple[dict[str, float], Table]:
    """Each rescorer against the input, or against NMS where there is none. The metrics are of the one in use."""
    baseline = "input" if "input" in comparison else "nms"
    others = {name: result for name, result in comparison.items() if name != baseline}
    metrics = {"map50_gain": 0.0}
    rows = []
    for name, gain in zip(others, map_gains(list(others.values()), comparison[baseline]), strict=True):
        interval = "{:+.3f} to {:+.3f}".format(*gain.interval) if gain.interval else "unknown: too few images"
        rows.append([_title(name), f"{gain.value:+.3f}", interval])
        if name == in_use:
            metrics["map50_gain"] = gain.value
            if gain.interval:
                metrics["map50_gain_low"], metrics["map50_gain_high"] = gain.interval
    title = f"Gains in mAP50 over {'the input' if baseline == 'input' else 'NMS'}"
    return metrics, Table(title, ["rescorer", "gain", "95% interval"], rows, is_main=True)


def comparison_sections(comparison: Comparison, in_use: str) -> list[Section]:
    return [*_precision_charts(comparison, in_use), _class_table(comparison, in_use)]


def fitting_sections(fitted: FittedRescorers, classes: Sequence[str]) -> list[Section]:
    """What the structured model has learnt, and how every trial did."""
    model = fitted.models["structured"]
    assert isinstance(model, StructuredModel | MeanFieldModel)
    relations = [[f"{words}: {weight:+.2f}"] for words, weight in model.strongest_relations(classes, SHOWN_RELATIONS)]
    trials = [_trial_row(trial) for trial in fitted.trials]
    sections: list[Section] = [
        Table("The structured model's strongest relations", ["added to a layout's score"], relations),
        Table(
            "Cross-validation on the held-out images", ["rescorer", "settings", "mAP50", "mean of the folds"], trials
        ),
    ]
    if isinstance(model, StructuredModel):
        gaps = (range(1, len(model.gaps) + 1), model.gaps)
        sections.append(Chart("Relative gap of the cutting planes", "round", {"gap": gaps}, logarithmic=True))
    return sections


def _title(name: str) -> str:
    return TITLES.get(name, name.replace("_", " "))


def _trial_row(trial: Trial) -> tuple[str, str, float, float]:
    options = ", ".join(f"{key} {value}" for key, value in trial.options.items())
    return _title(trial.name), options, trial.map50, trial.fold_map50


def _class_table(comparison: Comparison, in_use: str) -> Table:
    headings = [f"{_title(name)} (in use)" if name == in_use else _title(name) for name in comparison]
    rows: list[list[str | float]] = []
    for label in comparison[in_use].ap50:
        rows.append([label, *(result.ap50[label] for result in comparison.values())])
    rows.append(["mean", *(result.protocol_metrics()["map50"] for result in comparison.values())])
    return Table("AP50 of each class", ["class", *headings], rows)


def _precision_charts(comparison: Comparison, in_use: str) -> list[Chart]:
    """All classes together, then the best and the worst. The best alone would flatter the rescorer."""
    baseline = comparison["nms"].voc_ap50
    changes = {label: ap50 - baseline[label] for label, ap50 in comparison[in_use].voc_ap50.items()}
    labels = sorted(changes, key=lambda label: changes[label])

    charts = [_precision_chart("all classes", comparison, labels)]
    if len(labels) > 1 and any(changes.values()):
        worst, *_, best = labels
        charts.append(_precision_chart(f"{best}, the best class against NMS", comparison, [best]))
        charts.append(_precision_chart(f"{worst}, the worst class against NMS", comparison, [worst]))
    return charts


def _precision_chart(title: str, comparison: Comparison, labels: Sequence[str]) -> Chart:
    """A line for each rescorer: its precision against recall, averaged over these classes."""
    lines: dict[str, tuple[Sequence[float], Sequence[float]]] = {}
    for name, result in comparison.items():
        precisions = np.mean([result.curves[label].at(RECALLS) for label in labels], axis=0)
        lines[_title(name)] = (RECALLS.tolist(), precisions.tolist())
    return Chart(f"Precision: {title}", "recall", lines)
