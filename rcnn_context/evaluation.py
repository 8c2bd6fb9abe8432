"""Every rescorer on the same candidates: figures, tables and charts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from espalier.metrics.detection import DetectionEvaluator
from espalier.metrics.voc import PrecisionRecall
from espalier.records import Candidates, Protocol, Records
from espalier.report.sections import Chart, Section, Table
from rcnn_context.structured.model import StructuredModel

TITLES = {"input": "as given", "nms": "NMS", "soft_nms": "Soft-NMS", "structured": "structured", "boosted": "boosted"}
RECALLS = np.linspace(0, 1, 101)
SHOWN_RELATIONS = 15  # of each sign


def compare(
    truth: Records,
    found: Candidates,
    scores: dict[str, np.ndarray],
    use: str,
    classes: Sequence[str],
    protocol: Protocol,
) -> tuple[dict[str, float], list[Section]]:
    """`scores` has each rescorer's, and as "input" the detector's own if they are a finished result."""
    evaluator = DetectionEvaluator(truth, found, classes, protocol)
    results = {name: evaluator.score(values) for name, values in scores.items()}
    metrics = results[use].protocol_metrics()
    for name, result in results.items():
        metrics |= {f"{key}_{name}": value for key, value in result.protocol_metrics().items()}
    curves = {name: result.curves for name, result in results.items()}
    ap50 = {name: result.ap50 for name, result in results.items()}

    rows: list[list] = [[label, *(own[label] for own in ap50.values())] for label in ap50[use]]
    rows.append(["mean", *(float(np.mean(list(own.values()))) for own in ap50.values())])
    columns = [TITLES[name] + " (in use)" * (name == use) for name in scores]
    return metrics, [*_charts(curves, use), Table("AP50 of each class", ["class", *columns], rows)]


def _charts(curves: dict[str, dict[str, PrecisionRecall]], use: str) -> list[Chart]:
    """All classes, then both extremes: the winners alone would flatter the rescorer."""
    gains = {label: curve.area() - curves["nms"][label].area() for label, curve in curves[use].items()}
    ranked = sorted(gains, key=gains.__getitem__)
    charts = [_precision_chart("all classes", curves, ranked)]
    if len(ranked) > 1 and any(gains.values()):
        for end, label in (("best", ranked[-1]), ("worst", ranked[0])):
            charts.append(_precision_chart(f"{label}, the {end} class against NMS", curves, [label]))
    return charts


def _precision_chart(title: str, curves: dict[str, dict[str, PrecisionRecall]], labels: Sequence[str]) -> Chart:
    lines = {
        TITLES[name]: (RECALLS.tolist(), np.mean([own[label].at(RECALLS) for label in labels], axis=0).tolist())
        for name, own in curves.items()
    }
    return Chart(f"Precision: {title}", "recall", dict(lines))


def describe_fit(fitted: dict[str, Any], classes: tuple[str, ...]) -> list[Section]:
    model = StructuredModel.from_state_dict(fitted["models"]["structured"])
    relations = [[f"{words}: {weight:+.2f}"] for words, weight in model.strongest_relations(classes, SHOWN_RELATIONS)]
    trials = [
        [TITLES[trial["name"]], ", ".join(f"{key} {value}" for key, value in trial["options"].items()), trial["map50"]]
        for trial in fitted["trials"]
    ]
    gaps = {"gap": (range(1, len(model.gaps) + 1), model.gaps)}
    return [
        Chart("Relative gap of the cutting planes", "round", dict(gaps), logarithmic=True),
        Table("The structured model's strongest relations", ["added to a layout's score"], relations),
        Table("Cross-validation on the held-out images", ["rescorer", "settings", "mean AP50"], trials),
    ]
