"""The report's tables and charts. Every metric in them comes from `espalier.metrics.detection` or from the trials."""

from collections.abc import Mapping, Sequence

import numpy as np

from espalier.metrics.detection import DetectionScores
from espalier.report.sections import Chart, Section, Table
from rcnn_context.fitted import FittedRescorers, Trial
from rcnn_context.structured.model import StructuredModel

TITLES = {"input": "as given", "nms": "NMS", "soft_nms": "Soft-NMS", "structured": "structured", "boosted": "boosted"}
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


def comparison_sections(comparison: Comparison, in_use: str) -> list[Section]:
    return [*_precision_charts(comparison, in_use), _class_table(comparison, in_use)]


def fitting_sections(fitted: FittedRescorers, classes: Sequence[str]) -> list[Section]:
    """What the structured model has learnt, and how every trial did."""
    model = fitted.models["structured"]
    assert isinstance(model, StructuredModel)
    rounds = range(1, len(model.gaps) + 1)
    relations = [[f"{words}: {weight:+.2f}"] for words, weight in model.strongest_relations(classes, SHOWN_RELATIONS)]
    trials = [_trial_row(trial) for trial in fitted.trials]
    return [
        Chart("Relative gap of the cutting planes", "round", {"gap": (rounds, model.gaps)}, logarithmic=True),
        Table("The structured model's strongest relations", ["added to a layout's score"], relations),
        Table("Cross-validation on the held-out images", ["rescorer", "settings", "mean AP50"], trials),
    ]


def _trial_row(trial: Trial) -> tuple[str, str, float]:
    options = ", ".join(f"{key} {value}" for key, value in trial.options.items())
    return TITLES[trial.name], options, trial.map50


def _class_table(comparison: Comparison, in_use: str) -> Table:
    headings = [f"{TITLES[name]} (in use)" if name == in_use else TITLES[name] for name in comparison]
    rows: list[list[str | float]] = []
    for label in comparison[in_use].ap50:
        rows.append([label, *(result.ap50[label] for result in comparison.values())])
    rows.append(["mean", *(result.protocol_metrics()["map50"] for result in comparison.values())])
    return Table("AP50 of each class", ["class", *headings], rows)


def _precision_charts(comparison: Comparison, in_use: str) -> list[Chart]:
    """All classes together, then the best and the worst. The best alone would flatter the rescorer."""
    baseline = comparison["nms"].voc_ap50
    gains = {label: ap50 - baseline[label] for label, ap50 in comparison[in_use].voc_ap50.items()}
    labels = sorted(gains, key=lambda label: gains[label])

    charts = [_precision_chart("all classes", comparison, labels)]
    if len(labels) > 1 and any(gains.values()):
        worst, *_, best = labels
        charts.append(_precision_chart(f"{best}, the best class against NMS", comparison, [best]))
        charts.append(_precision_chart(f"{worst}, the worst class against NMS", comparison, [worst]))
    return charts


def _precision_chart(title: str, comparison: Comparison, labels: Sequence[str]) -> Chart:
    """A line for each rescorer: its precision against recall, averaged over these classes."""
    lines: dict[str, tuple[Sequence[float], Sequence[float]]] = {}
    for name, result in comparison.items():
        precisions = np.mean([result.curves[label].at(RECALLS) for label in labels], axis=0)
        lines[TITLES[name]] = (RECALLS.tolist(), precisions.tolist())
    return Chart(f"Precision: {title}", "recall", lines)
