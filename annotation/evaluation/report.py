"""The evaluation of a test: its metrics, and the tables and charts of `report.html`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from annotation.completion import TUNED_FIELDS, Choice
from annotation.evaluation.protocols import ANNOTATION_COUNT, ProtocolName, Trial
from annotation.evaluation.scoring import (
    LONGEST_CURVE,
    Comparison,
    PredictScores,
    precision_recall_curve,
    predict_metrics,
    score_annotation,
    score_completion,
    score_predict,
)
from annotation.evaluation.tuning import SYSTEM_TITLES
from annotation.evaluation.visualisation import annotation_galleries, completion_gallery
from annotation.fitted import FittedCompletion
from annotation.spec import TagSpec
from espalier.diagnosis.bootstrap import metric_draws
from espalier.diagnosis.held_out import HeldOutTags
from espalier.diagnosis.tags import diagnose_tags
from espalier.io.console import say
from espalier.loading.tag_cells import plain_tag
from espalier.loading.tag_levels import with_ancestors
from espalier.metrics.tags import per_tag
from espalier.records import Records
from espalier.report.sections import Chart, Evaluation, Row, Section, Table, in_split

HEADLINE = ("predict_precision", "predict_recall", "predict_f1", "f1", "precision", "recall", "completion_recall")
SHOWN_IMPLICATIONS = 30
CHARTED_SYSTEMS = ("network", "neighbours", "lattice", "full")
GAINS = (  # of a system over a baseline
    ("lattice", "neighbours"),
    ("lattice", "best_neighbours"),
    ("implications", "network"),
    ("full", "network"),
    ("full", "no_lattice"),
)


def evaluate_trials(
    trials: Mapping[ProtocolName, Trial],
    fitted: FittedCompletion,
    spec: TagSpec,
    records: Records,
    labels: Sequence[str],
    seed: int,
    with_galleries: bool,
) -> Evaluation:
    """Score the test images.

    Args:
        trials: The images under each protocol.
        fitted: Has the choices and thresholds to score.
        spec: Of the model.
        records: The images, in the order of the trials' rows.
        labels: The name of each column of the trials' targets.
        seed: Of the bootstrap.
        with_galleries: Whether to draw example images, which only the rank that writes the report needs.
    """
    annotation = trials["annotation"]
    completion = trials["completion"]
    predict_scores = {
        protocol: score_predict(trial, fitted.choice(protocol), fitted.thresholds[protocol])
        for protocol, trial in trials.items()
        if trial.targets.any()
    }
    annotation_comparison = score_annotation(annotation, fitted.choices["annotation"], seed)
    metrics = annotation_comparison.metrics() | predict_metrics(predict_scores)
    sections: list[Section] = [_predict_table(predict_scores), *_implication_table(fitted, spec)]
    ablations: list[Section] = [
        _curve_chart(annotation, fitted.choices["annotation"]),
        *_comparison_tables("Annotation", annotation_comparison),
    ]
    if completion.targets.any():  # no tag is hidden if no image has two
        completion_comparison = score_completion(completion, fitted.choices["completion"], seed)
        metrics |= {f"completion_{name}": value for name, value in completion_comparison.metrics().items()}
        ablations += _comparison_tables("Completion", completion_comparison)
    if with_galleries:
        sections += annotation_galleries(annotation, fitted, records, labels)
        sections.append(completion_gallery(completion, fitted, records, labels, spec.root))

    tag_count = fitted.bank.tags.shape[1]
    if annotation.count != ANNOTATION_COUNT:
        say(f"With only {tag_count} tags, f1 gives each image {annotation.count} of them, not {ANNOTATION_COUNT}.")
    headline_keys = [f"test/{name}" for name in HEADLINE]
    if tag_count == 2:  # once one is given, any model adds the other
        headline_keys.remove("test/completion_recall")
    test_metrics = in_split("test", metrics)
    evaluation = Evaluation(test_metrics | fitted.validation_metrics, headline_keys, sections)
    return evaluation.before(_diagnosis(annotation, fitted, records, labels)).before(Evaluation({}, [], ablations))


def _predict_table(scores_by_protocol: Mapping[ProtocolName, PredictScores]) -> Table:
    images = {"annotation": "without tags", "completion": "with some tags given"}
    rows: list[Row] = [
        [images[protocol], scores.threshold, scores.added_per_image, *scores.overall]
        for protocol, scores in scores_by_protocol.items()
    ]
    columns = ["images", "threshold", "tags added to each", "precision", "recall", "f1"]
    note = "Precision is the share of added tags that are right. Recall is the share of missing ones that are found."
    return Table("What predict adds by default", columns, rows, note, is_main=True)


def _implication_table(fitted: FittedCompletion, spec: TagSpec) -> list[Table]:
    if not fitted.implications:
        return []
    rows: list[Row] = []
    for rule in fitted.implications.strongest(least_confidence=0.5, least_gain=0.1):
        premise = [spec.tags[tag] for tag in rule.premise]
        conclusion = spec.tags[rule.conclusion]
        if conclusion not in map(plain_tag, with_ancestors(premise, spec.lineages)):  # which would be no news
            words = " and ".join(map(spec.spelling, premise))
            rows.append([words, spec.spelling(conclusion), rule.support, rule.confidence])
    note = "Support is the number of photos that have all these tags, and confidence their share of the first column's."
    columns = ["photos with", "also have", "support", "confidence"]
    return [Table("What your tags imply", columns, rows[:SHOWN_IMPLICATIONS], note)] if rows else []


def _curve_chart(trial: Trial, choices: Mapping[str, Choice]) -> Chart:
    title = f"Precision for 1 to {LONGEST_CURVE} tags an image"
    return Chart(title, "recall", {name: precision_recall_curve(trial, choices[name]) for name in CHARTED_SYSTEMS})


def _comparison_tables(protocol_title: str, comparison: Comparison) -> list[Table]:
    count = comparison.trial.count
    title = f"{protocol_title} at {count} {'tag' if count == 1 else 'tags'}"
    return [_metrics_table(title, comparison), _gains_table(title, comparison), _settings_table(title, comparison)]


def _metrics_table(title: str, comparison: Comparison) -> Table:
    names = [name.replace("_", " ") for name in comparison.systems["full"].metrics]
    rows: list[Row] = [
        [SYSTEM_TITLES[system], *scores.metrics.values()] for system, scores in comparison.systems.items()
    ]
    return Table(title, ["system", *names], rows)


def _gains_table(title: str, comparison: Comparison) -> Table:
    rows: list[Row] = []
    for system, baseline in (pair for pair in GAINS if pair[0] in comparison.systems):
        if interval := comparison.gain_interval(system, baseline):
            low, high = interval
            interval_text = f"{low:+.3f} to {high:+.3f}"
        else:
            interval_text = f"unknown: too few images ({comparison.image_count}) to tell a gain from chance"
        gain = comparison.gain(system, baseline)
        rows.append([SYSTEM_TITLES[system], SYSTEM_TITLES[baseline], f"{gain:+.3f}", interval_text])
    return Table(f"{title}: gains in {comparison.main_metric}", ["system", "against", "gain", "95% interval"], rows)


def _settings_table(title: str, comparison: Comparison) -> Table:
    rows: list[Row] = []
    for system, scores in comparison.systems.items():
        values = [str(getattr(scores.choice, name)) for name in TUNED_FIELDS]
        rows.append([SYSTEM_TITLES[system], *values])
    return Table(f"{title}: what validation chose", ["system", *TUNED_FIELDS], rows)


def held_out_tags(trial: Trial, fitted: FittedCompletion, records: Records, labels: Sequence[str]) -> HeldOutTags:
    """Of the annotation protocol's images. Tags that the model does not know score 0."""
    scores = trial.completion.scores(fitted.choice("annotation")).clip(0, 1)
    return HeldOutTags(records, labels, trial.targets, _widened(scores, len(labels)))


def _diagnosis(trial: Trial, fitted: FittedCompletion, records: Records, labels: Sequence[str]) -> Evaluation:
    choice = fitted.choice("annotation")
    added = trial.added_by_default(choice, fitted.thresholds["annotation"]).columns
    training_counts = _widened(fitted.bank.tags.sum(0)[None], len(labels))[0]
    diagnosis = diagnose_tags(held_out_tags(trial, fitted, records, labels), added, training_counts)
    chosen = trial.chosen(choice)
    draws = metric_draws("f1", records, lambda weights: per_tag(chosen, trial.targets, weights).f1())
    return replace(diagnosis, draws=draws)


def _widened(values: np.ndarray, tag_count: int) -> np.ndarray:
    return np.pad(values, ((0, 0), (0, tag_count - values.shape[1])))
